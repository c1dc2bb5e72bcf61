"""Answers a prompt with the `llama` program, which takes any other flags. Needs `transformers`."""

import argparse
import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from transformers import AutoTokenizer


def directory_of(model: str) -> Path:
    """Fetches the files by name, since not every mirror of the Hub can list them."""
    if Path(model).is_dir():
        return Path(model)
    config = Path(hf_hub_download(model, "config.json"))
    with contextlib.suppress(EntryNotFoundError):
        hf_hub_download(model, "generation_config.json")
    try:
        hf_hub_download(model, "model.safetensors")
    except EntryNotFoundError:
        index = Path(hf_hub_download(model, "model.safetensors.index.json"))
        for name in set(json.loads(index.read_bytes())["weight_map"].values()):
            hf_hub_download(model, name)
    return config.parent


def stop_ids(model: Path) -> list[int]:
    """Those at which Transformers' generate() stops."""
    path = model / "generation_config.json"
    ids = json.loads((path if path.exists() else model / "config.json").read_bytes()).get(
        "eos_token_id"
    )
    return [ids] if isinstance(ids, int) else ids or []


def gguf_tokenizer(program: str, file: Path) -> Any:
    try:
        return AutoTokenizer.from_pretrained(file.parent, gguf_file=file.name)
    except Exception as error:
        # If the fault is in the file, the program can say what it is.
        done = subprocess.run(
            [program, file], input="", capture_output=True, text=True, check=False
        )
        sys.exit(
            done.stderr.strip() or f"{file}: Transformers cannot read its tokenizer: {error!r}"
        )


def open_model(program: str, name: str) -> tuple[Path, Any, list[str]]:
    """Its path, its tokenizer, and flags for the program, which itself finds a GGUF's stops."""
    if (file := Path(name)).is_file() or file.suffix.lower() == ".gguf":
        return file, gguf_tokenizer(program, file), []
    directory, tokenizer = directory_of(name), AutoTokenizer.from_pretrained(name)
    stops = stop_ids(directory) or [tokenizer.eos_token_id]
    return directory, tokenizer, ["--stop", " ".join(map(str, stops))]


def tokens_from(stream: IO[str]) -> Iterator[int]:
    """Each as soon as it is written."""
    word = ""
    while letter := stream.read(1):
        word += letter
        if letter == " ":
            yield int(word)
            word = ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program", help="the path of llama")
    parser.add_argument("model", help="a GGUF file, a directory, or a name on the Hugging Face Hub")
    parser.add_argument("prompt")
    arguments, flags = parser.parse_known_args()

    model, tokenizer, stops = open_model(arguments.program, arguments.model)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": arguments.prompt}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    else:
        prompt = tokenizer.encode(arguments.prompt)

    command = [arguments.program, str(model), *stops, *flags]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as llama:
        assert llama.stdin and llama.stdout and llama.stderr
        with contextlib.suppress(BrokenPipeError), llama.stdin:
            print(*prompt, file=llama.stdin)
        answer, shown = [], 0
        for token in tokens_from(llama.stdout):
            answer.append(token)
            # A character may take several tokens.
            text = tokenizer.decode(answer).rstrip("\N{REPLACEMENT CHARACTER}")
            print(text[shown:], end="", flush=True)
            shown = len(text)
        print(flush=True)
        sys.stderr.write(llama.stderr.read())
    return llama.returncode


if __name__ == "__main__":
    sys.exit(main())
