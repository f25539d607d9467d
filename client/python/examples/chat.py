"""Chats with a Hugging Face model whose linear layers are on a devd device.

python chat.py --endpoint node7 --weight-dtype mxfp8
"""

import argparse
from typing import Any

import devclient
import devclient.torch  # before transformers, which would import torch with its plug-ins on

# isort: split
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

parser = argparse.ArgumentParser(description="Chats with a model on a devd device.")
parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("-e", "--endpoint", help="by default $DEVD_ENDPOINT, else this host")
parser.add_argument("-d", "--device", help="by default the node's first")
parser.add_argument("--weight-dtype", help="such as mxfp8 or mxfp4")
options = parser.parse_args()

try:
    with devclient.connect(options.endpoint, options.device) as dev:
        tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
        model: Any = AutoModelForCausalLM.from_pretrained(options.model)
        devclient.torch.to(model, dev, weight_dtype=options.weight_dtype)
        streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
        messages = []
        print(f"{options.model} is on {dev.device.name} at {dev.endpoint}. Ctrl-D ends the chat.")
        while True:
            messages.append({"role": "user", "content": input("> ")})
            prompt = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
            tokens = model.generate(**prompt, max_new_tokens=256, streamer=streamer)
            answer = tokens[0, prompt["input_ids"].shape[1] :]
            text = tokenizer.decode(answer, skip_special_tokens=True)
            messages.append({"role": "assistant", "content": text})
except devclient.Error as error:
    parser.exit(1, f"{error}\n")
except (EOFError, KeyboardInterrupt):
    print()
