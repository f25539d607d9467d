"""Chats with a Hugging Face model on a devd device. Its weights never sit in this host's memory.

python chat.py --endpoint node7 --weight-dtype qint8
"""

import argparse
from typing import Any

import devclient
import devclient.torch  # before transformers, which would import torch with its plug-ins on

# isort: split
from transformers import AutoTokenizer, TextStreamer

parser = argparse.ArgumentParser(description="Chats with a model on a devd device.")
parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("-e", "--endpoint", help="by default $DEVD_ENDPOINT, else this host")
parser.add_argument("-d", "--device", help="by default the node's first")
parser.add_argument("--weight-dtype", help="such as qint8 or qint4")
parser.add_argument("--max-tokens", type=int, default=256, help="of an answer")
options = parser.parse_args()


def answer(model: Any, tokenizer: Any, messages: list[dict[str, str]]) -> Any:
    """Prints the answer as it comes, and returns it."""
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    tokens = model.generate(**prompt, max_new_tokens=options.max_tokens, streamer=streamer)
    return tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)


try:
    with devclient.connect(options.endpoint, options.device) as dev:
        model = devclient.torch.from_pretrained(
            options.model, dev, weight_dtype=options.weight_dtype
        )
        tokenizer = AutoTokenizer.from_pretrained(options.model)
        print(f"{options.model} is on {dev.device.name} at {dev.endpoint}.")
        print("Ctrl-C drops an answer, and Ctrl-D ends the chat.")
        history: list[dict[str, str]] = []
        while True:
            asked = [*history, {"role": "user", "content": input("> ")}]
            try:
                text = answer(model, tokenizer, asked)
                history = [*asked, {"role": "assistant", "content": text}]
            except KeyboardInterrupt:
                print()
except (devclient.Error, OSError) as error:
    parser.exit(1, f"{error}\n")
except (EOFError, KeyboardInterrupt):
    print()
