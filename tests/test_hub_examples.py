"""The examples with weights from the hub export on first use, and then run without JAX."""

import json
import runpy
import subprocess
import textwrap

import numpy as np
import pytest
import soundfile
import soxr

from helpers import ROOT, run_python

TRANSCRIBE = ROOT / "examples/whisper/transcribe.py"
EMBED = ROOT / "examples/embedder/embed.py"
FOR_EXPORTING = ["jax", "jaxlib", "iree.compiler", "huggingface_hub"]
# `make transformers-check` installs it.
TRANSFORMERS_PYTHON = ROOT / ".venv-transformers/bin/python"

SPEECH = [
    ("en", "The quick brown fox jumps over the lazy dog."),
    ("en-us", "Please call me at half past seven, because the train leaves at 8:15."),
    ("en", "Is it going to rain tomorrow? I hope not!"),
    ("en-us", "Yes."),
    ("de", "Guten Morgen, ich möchte bitte einen Kaffee und ein Stück Kuchen."),
    ("it", "Buongiorno, come stai oggi?"),
    (
        "en-us",
        "We went to the market in the morning and bought some bread, a little cheese and three red "
        "apples. After that we walked along the river until it began to rain. In the evening my "
        "brother cooked dinner, and we talked about the places that we would like to visit next "
        "year, if there is enough time and money. Then we all went to bed, because the next day "
        "was a Monday and the children had to go to school.",
    ),
]
SENTENCES = [
    "A dog barks.",
    "The puppy is loud.",
    "Interest rates rose again in May, to the surprise of most economists.",
    "",
    "Où est la gare? 東京 🙂",
    "def add(a, b): return a + b",
    "This one is longer than the tokenizer's own limit of tokens. " * 15,
]


def run_example(script, *args, without=FOR_EXPORTING):
    code = f"""
        import runpy
        sys.path.insert(0, {str(script.parent)!r})
        runpy.run_path({str(script)!r}, run_name="__main__")
    """
    return run_python(code, *args, without=without)


def ask_transformers(code, *args):
    """Returns the value that the code gives to `answer`."""
    prelude = "import json, sys, numpy, torch, transformers\ntorch.set_grad_enabled(False)\n"
    program = f"{prelude}{textwrap.dedent(code)}\nprint(json.dumps(answer))"
    return json.loads(subprocess.check_output([TRANSFORMERS_PYTHON, "-c", program, *args]))


def speak(path, voice, text):
    subprocess.run(["espeak-ng", "-v", voice, "-w", path, text], check=True)
    return path


@pytest.fixture(scope="module")
def read_samples():
    return runpy.run_path(str(TRANSCRIBE))["read_samples"]


@pytest.fixture(scope="module")
def whisper_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    soundfile.write(folder / "silence.wav", np.zeros(100), 8000)
    first = run_example(TRANSCRIBE, folder / "silence.wav", "--folder", folder, without=())
    assert first.returncode == 0, first.stderr
    return folder


@pytest.fixture(scope="module")
def embedder_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder") / "new"
    first = run_example(EMBED, "Hello.", "--folder", folder, without=())
    assert (first.returncode, first.stdout) == (0, " 1.00  Hello.\n"), first.stderr
    return folder


@pytest.mark.needs("espeak-ng")
def test_whisper_transcribes_without_jax(whisper_folder, tmp_path):
    samples, rate = soundfile.read(speak(tmp_path / "mono.wav", *SPEECH[0]))
    right = soxr.resample(samples, rate, 48_000)
    soundfile.write(tmp_path / "stereo.wav", np.stack([0 * right, right], 1), 48_000, "PCM_24")
    run = run_example(TRANSCRIBE, tmp_path / "stereo.wav", "--folder", whisper_folder)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.startswith("The quick brown fox")
    assert run.stdout.endswith("over the lazy dog.\n")


@pytest.mark.exhaustive
@pytest.mark.needs("espeak-ng", TRANSFORMERS_PYTHON)
def test_whisper_gives_the_text_of_transformers(whisper_folder, read_samples, tmp_path):
    paths = [speak(tmp_path / f"{i}.wav", *speech) for i, speech in enumerate(SPEECH)]
    paths.append(whisper_folder / "silence.wav")
    np.save(tmp_path / "samples.npy", [read_samples(path) for path in paths])
    code = """
        processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
        model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
        answer = []
        for samples in numpy.load(sys.argv[1]):
            inputs = processor(samples, sampling_rate=16000, return_tensors="pt")
            tokens = model.generate(**inputs, task="transcribe")[0]
            answer.append(processor.decode(tokens, skip_special_tokens=True).strip())
    """
    expected = ask_transformers(code, tmp_path / "samples.npy")
    runs = [run_example(TRANSCRIBE, path, "--folder", whisper_folder) for path in paths]
    assert [(run.stdout, run.stderr) for run in runs] == [(f"{text}\n", "") for text in expected]


@pytest.mark.exhaustive
@pytest.mark.needs("espeak-ng")
def test_whisper_says_when_its_text_does_not_fit(whisper_folder, tmp_path):
    # The model repeats this word without end.
    path = speak(tmp_path / "a.wav", "en", "no, " * 40)
    run = run_example(TRANSCRIBE, path, "--folder", whisper_folder)
    assert run.stdout.startswith("No, no, no")
    assert run.returncode == 1 and "The text is incomplete" in run.stderr


@pytest.mark.parametrize(
    ("rate", "channels", "subtype"),
    [(8000, 1, "PCM_U8"), (16_000, 1, "PCM_16"), (44_100, 2, "PCM_24"), (96_000, 6, "FLOAT")],
)
def test_any_wav_file_gives_the_same_samples(read_samples, tmp_path, rate, channels, subtype):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(30 * rate) / rate) * np.hanning(30 * rate) / 2

    soundfile.write(tmp_path / "a.wav", np.stack([tone(rate)] * channels, 1), rate, subtype)
    # Eight bits have steps of 1/128.
    np.testing.assert_allclose(read_samples(tmp_path / "a.wav"), tone(16_000), atol=2 / 128)


@pytest.mark.exotic
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (np.zeros(8000 * 31), "it lasts 31 s, and must last between 0 and 30 s"),
        (np.zeros(0), "it lasts 0 s"),
        (np.full(800, np.nan), "some samples are infinite or NaN"),
        ("This is no sound.", "Format not recognised"),
        (None, "No such file"),
    ],
    ids=["long", "empty", "nan", "text", "missing"],
)
def test_a_bad_recording_is_refused_before_the_export(tmp_path, content, message):
    path = tmp_path / "a.wav"
    if isinstance(content, str):
        path.write_text(content)
    elif content is not None:
        soundfile.write(path, content, 8000, "FLOAT")
    run = run_example(TRANSCRIBE, path, "--folder", tmp_path / "module")
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.startswith(f"Cannot transcribe {path}: ") and message in run.stderr


@pytest.mark.exotic
def test_the_embedder_compares_sentences_without_jax(embedder_folder):
    run = run_example(EMBED, *SENTENCES[:3], "--folder", embedder_folder)
    assert (run.returncode, run.stderr) == (0, "")
    itself, puppy, rates = map(float, run.stdout.split()[:3])
    assert itself == 1 and puppy > 0.5 and abs(rates) < 0.15


@pytest.mark.exotic
def test_the_embedder_refuses_a_long_sentence(embedder_folder):
    run = run_example(EMBED, "Short.", "word " * 255, "--folder", embedder_folder)
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr == "Sentence 2 has 257 tokens. The limit is 256.\n"


@pytest.mark.exhaustive
@pytest.mark.needs(TRANSFORMERS_PYTHON)
def test_the_embedder_is_close_to_transformers_in_float32(embedder_folder):
    code = """
        name = "sentence-transformers/all-MiniLM-L6-v2"
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
        outputs = [model(**tokenizer(text, return_tensors="pt")) for text in sys.argv[1:]]
        means = torch.cat([output.last_hidden_state.mean(1) for output in outputs])
        answer = torch.nn.functional.normalize(means).tolist()
    """
    expected = np.array(ask_transformers(code, *SENTENCES))
    embed = runpy.run_path(str(EMBED))["embed"]
    padded = embed(SENTENCES, embedder_folder)
    alone = np.concatenate([embed([sentence], embedder_folder) for sentence in SENTENCES])
    # An empty text has only two tokens, so less of the rounding averages out.
    least_cosines = [0.999 if sentence else 0.997 for sentence in SENTENCES]
    np.testing.assert_array_less([least_cosines] * 2, np.vecdot([padded, alone], expected))
