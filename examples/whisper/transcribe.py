"""Prints what is said in a recording of up to 30 seconds, with Whisper tiny.

    pip install '.[lm]' 'tokenizers>=1' soundfile soxr
    python examples/whisper/transcribe.py speech.wav

The first run downloads the model (150 MB) and exports it. Later runs need neither JAX nor the
compiler, so `.[tokenizer]` can replace `.[lm]` wherever you copy the folder that it wrote.
"""

import argparse
import io
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
from tokenizers import Tokenizer

import iree.jax as ij

RATE, SECONDS = 16_000, 30


def read_samples(path: Path) -> np.ndarray:
    """Returns a recording as Whisper takes it: in mono, at its rate, and padded with silence."""
    with soundfile.SoundFile(io.BytesIO(path.read_bytes())) as sound:  # It may be a pipe.
        seconds = sound.frames / sound.samplerate
        if not 0 < seconds <= SECONDS:
            raise ValueError(f"it lasts {seconds:g} s, and must last between 0 and {SECONDS} s")
        mono = sound.read(dtype="float32", always_2d=True).mean(1)
        samples = soxr.resample(mono, sound.samplerate, RATE)
    if not np.isfinite(samples).all():
        raise ValueError("some samples are infinite or NaN")
    return np.pad(samples, (0, RATE * SECONDS - len(samples)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("recording", type=Path, help="a WAV or FLAC file")
    parser.add_argument("--folder", type=Path, default="build/whisper", help="keeps the module")
    args = parser.parse_args()
    try:
        samples = read_samples(args.recording)
    except soundfile.LibsndfileError as error:
        sys.exit(f"Cannot transcribe {args.recording}: {error.error_string}")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot transcribe {args.recording}: {error}")

    path = args.folder / "whisper.vmfb"
    if not path.exists():
        print(f"Exporting {path}, which later runs will reuse.", file=sys.stderr)
        import whisper_model  # Only this needs JAX.

        whisper_model.export(path)

    result = ij.load(path)(samples)
    tokenizer = Tokenizer.from_file(str(args.folder / "tokenizer.json")).compile()
    print(tokenizer.decode(result["tokens"]).strip())
    if not result["is_complete"]:
        sys.exit("The text is incomplete: Whisper reached its limit of tokens.")


if __name__ == "__main__":
    main()
