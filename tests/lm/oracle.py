"""Runs in an environment that has transformers. It answers each request on its input, as JSON."""

import json
import sys

import chat_tools
import torch
import transformers


def answer(model, prompt, messages, count, variables):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)

    def continuation(tokens):
        given = torch.tensor([tokens])
        options = {"attention_mask": torch.ones_like(given), "do_sample": False}
        return network.generate(given, max_new_tokens=count, **options)[0, len(tokens) :].tolist()

    tokens = tokenizer(prompt).input_ids
    found = {
        "tokens": tokens,
        "logits": network(torch.tensor([tokens])).logits[0, -1].tolist(),
        "continuation": continuation(tokens),
    }
    if messages:
        tools = chat_tools.ALL if variables else None
        found["chat"] = tokenizer.apply_chat_template(
            messages, tools, add_generation_prompt=True, **variables
        ).input_ids
        found["reply"] = tokenizer.decode(continuation(found["chat"]), skip_special_tokens=True)
    return found


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(**json.loads(line))), flush=True)
