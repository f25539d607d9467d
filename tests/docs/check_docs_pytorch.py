"""The examples that need PyTorch. tests/python/run runs this with a Python that has it."""

import pytest
from manual import PAGES, name_of
from reader import follow
from transformers import LlamaConfig, LlamaForCausalLM

PRINTED = {
    "pytorch.md": ["the script ran", "torch.Size([1, 3, 96])"],
    "generation.md": ["torch.Size([1, 21])"],
}


@pytest.mark.parametrize("page", [page for page in PAGES if page.needs_torch()], ids=name_of)
def test_the_examples_with_pytorch_run(page, folder):
    sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96}
    config = LlamaConfig(num_hidden_layers=1, num_attention_heads=4, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder / "checkpoint")
    (folder / "script.py").write_text("print('the script ran')")
    output = follow(page, folder)
    assert all(each in output for each in PRINTED[name_of(page)])
