"""generate() from recorded steps gives what transformers does."""

import copy
import threading
from unittest import mock

import pytest
import torch
from generate_helpers import (
    WINDOW,
    Streamer,
    assert_same_answers,
    assert_same_logits,
    pair,
    prompt,
    python_calls,
)
from torch_helpers import counting
from transformers import DynamicCache, LogitsProcessorList, MaxLengthCriteria, StoppingCriteriaList

import devclient
import devclient.torch
from devclient.torch._generate import ahead, answer, decoder
from devclient.torch._graph.program import Recording

PACKED = ["llama", "qwen2", "qwen3", "gemma3_text", "gpt2", "qwen3_moe", "mixtral", "gpt_oss"]


@pytest.fixture(scope="module")
def session(daemon):
    with devclient.connect(daemon.endpoint) as opened:
        yield opened


@pytest.fixture(scope="module")
def llama(session):
    return pair(session, "llama")


@pytest.mark.parametrize("family", PACKED)
def test_a_family_runs_no_python_after_its_first_answer(session, family):
    local, moved = pair(session, family)
    assert_same_answers(local, moved, prompt(3, 2))
    with python_calls(moved) as calls:
        assert_same_answers(local, moved, prompt(WINDOW - 3, 61))
        assert_same_logits(local, moved, prompt(62, WINDOW - 1), tokens=4)
    assert not calls


@pytest.mark.parametrize("family", ["deepseek_v3", "t5", "whisper"])
def test_other_families_run_it_only_for_the_prompt(session, family):
    local, moved = pair(session, family)
    inputs, tokens = (prompt(62, 9), 6) if family == "deepseek_v3" else (prompt(9, 5), 66)
    if family == "whisper":
        inputs = {"input_features": torch.randn(2, 8, 20, generator=torch.manual_seed(0))}
    assert_same_answers(local, moved, inputs, tokens)
    with python_calls(moved) as calls:
        assert_same_answers(local, moved, inputs)
    assert len(calls) == 1
    assert_same_answers(local, moved, inputs, num_beams=2)
    if family != "whisper":
        assert_same_logits(local, moved, inputs, tokens=4)


@pytest.mark.parametrize("length", [1, 2, 17, 18, 33, 34, 64, 65, 66, 150, 513, 514])
def test_prompts_on_either_side_of_a_chunk_and_a_page(llama, length):
    assert_same_logits(*llama, prompt(length))


def test_the_cache_grows_in_mid_answer(llama, monkeypatch):
    monkeypatch.setattr(decoder, "_LEAST_ROOM", 4)
    assert_same_answers(*llama, prompt(5, 40), tokens=30)
    assert_same_answers(*llama, prompt(5, 40), tokens=30, num_beams=2)


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "top_p": 0.9, "min_new_tokens": 3}])
def test_steps_run_ahead_of_the_tokens(llama, options):
    queued = []
    with mock.patch.object(Recording, "run", autospec=True, side_effect=Recording.run) as run:
        streamer = Streamer(5, lambda: queued.append(run.call_count))
        llama[1].generate(**prompt(9), max_new_tokens=12, streamer=streamer, **options)
    assert queued[0] >= 6
    assert run.call_count == 11  # the prompt gives the first


def test_a_sequence_that_ends_early_costs_the_others_few_steps(llama):
    def first_ends(ids, _):
        return torch.tensor([True, False])

    options = {"stopping_criteria": [first_ends], "eos_token_id": 96, "max_new_tokens": 30}
    with mock.patch.object(Recording, "run", autospec=True, side_effect=Recording.run) as run:
        result = llama[1].generate(**prompt(9, 9), return_dict_in_generate=True, **options)
    assert result.sequences.tolist() == llama[0].generate(**prompt(9, 9), **options).tolist()
    assert run.call_count < 60


def test_round_trips(session, llama):
    def trips(tokens, **options):
        return counting(session, llama[1].generate, **prompt(9), max_new_tokens=tokens, **options)[
            1
        ]

    assert trips(40) == trips(10)
    assert trips(20, num_beams=2) - trips(10, num_beams=2) == 10
    own = LogitsProcessorList([lambda ids, scores: scores])
    assert trips(20, logits_processor=own) - trips(10, logits_processor=own) == 10


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 1.7},
        {"suppress_tokens": list(range(40)), "begin_suppress_tokens": list(range(40, 80))},
        {"eos_token_id": list(range(48)), "min_new_tokens": 5},
        {"eos_token_id": list(range(48)), "min_length": 14},
        {"eos_token_id": list(range(10, 30))},
        {"do_sample": True, "top_k": 1},
        {"do_sample": True, "top_p": 1e-6, "temperature": 3.0, "repetition_penalty": 1.5},
        {"no_repeat_ngram_size": 1},
        {"num_beams": 3, "num_return_sequences": 2},
        {"prefill_chunk_size": 4},
        {"use_cache": False},
    ],
    ids=lambda options: "-".join(options),
)
def test_options(llama, options):
    assert_same_answers(*llama, prompt(9, 4), tokens=12, **options)


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"no_repeat_ngram_size": 2}], ids=str)
def test_the_cache_goes_to_the_pages_once(llama, options):
    with mock.patch.object(answer, "Pages", side_effect=answer.Pages) as pages:
        llama[1].generate(**prompt(9), max_new_tokens=5, return_dict_in_generate=True, **options)
    assert pages.call_count == 1


def test_a_callers_limit_replaces_the_configurations(llama):
    criteria = StoppingCriteriaList([MaxLengthCriteria(20)])
    assert assert_same_answers(*llama, prompt(9), 2, stopping_criteria=criteria).shape == (1, 20)


def test_beams_cross_a_page(llama):
    assert_same_answers(*llama, prompt(60, 63), tokens=9, num_beams=3)


def test_streamers_and_criteria_see_each_token_once(llama):
    def watch(model):
        streamer, asked = Streamer(), []

        def criterion(ids, scores):
            asked.append(ids.tolist())
            return torch.tensor([ids.shape[1] > 11, ids.shape[1] > 14])

        criteria = StoppingCriteriaList([criterion])
        options = {"streamer": streamer, "stopping_criteria": criteria, "eos_token_id": 95}
        ids = model.generate(**prompt(9, 4), max_new_tokens=30, **options)
        return ids.tolist(), streamer.puts, streamer.ends, asked

    assert watch(llama[1]) == watch(llama[0])


def test_a_seed_reproduces_an_answer_and_the_next(llama, monkeypatch):
    def answers(seed):
        torch.manual_seed(seed)
        options = {"do_sample": True, "max_new_tokens": 20, "eos_token_id": list(range(8))}
        return [llama[1].generate(**prompt(5, 5), **options).tolist() for _ in range(2)]

    first = answers(1)
    monkeypatch.setattr(ahead, "_LEAST_AHEAD", 9)
    assert answers(1) == first != answers(2)
    assert first[0] != first[1]


def test_samples_follow_the_distribution(llama):
    local, moved = llama
    torch.manual_seed(0)
    options = {"do_sample": True, "max_new_tokens": 1, "temperature": 2.0, "top_k": 5}
    drawn = moved.generate(**prompt(1), num_return_sequences=1000, **options)[:, -1]
    scores = local.generate(
        **prompt(1), output_scores=True, return_dict_in_generate=True, **options
    )
    expected = scores.scores[0][0].softmax(0)
    torch.testing.assert_close(drawn.bincount(minlength=96) / 1000, expected, atol=0.05, rtol=0)


@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
@pytest.mark.parametrize("own_cache", [False, True])
def test_a_conversation_goes_on(session, llama, family, own_cache):
    def converse(model):
        inputs, cache = prompt(WINDOW - 4, 7), DynamicCache() if own_cache else None
        for turn in range(3):
            options = {"eos_token_id": list(range(10, 24)), "return_dict_in_generate": True}
            result = model.generate(**inputs, cache=cache, max_new_tokens=7, **options)
            cache = cache if own_cache else copy.deepcopy(result.cache)
            ids = torch.cat([result.sequences, prompt(3, 3, seed=turn)["input_ids"]], 1)
            more = ids.shape[1] - inputs["attention_mask"].shape[1]
            mask = torch.nn.functional.pad(inputs["attention_mask"], (0, more), value=1)
            inputs = {"input_ids": ids, "attention_mask": mask}
        return ids, cache.get_seq_length(), [(k[0], v[0], k[1, :, -9:]) for k, v, _ in cache]

    local, moved = llama if family == "llama" else pair(session, family)
    actual, expected = converse(moved), converse(local)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3, check_device=False)


def test_padding_within_and_after_a_prompt(session, llama):
    inputs = prompt(30, 30)
    inputs["attention_mask"][0, 15:19] = 0
    for models in (llama, pair(session, "qwen2")):
        assert_same_logits(*models, inputs)
    inputs["attention_mask"][1, -2:] = 0
    assert_same_logits(*llama, inputs)


def test_a_prompt_of_embeddings(llama):
    embeddings = torch.randn(1, 7, 64, generator=torch.manual_seed(0))
    assert_same_answers(*llama, {"inputs_embeds": embeddings})
    with python_calls(llama[1]) as calls:
        assert_same_answers(*llama, {"inputs_embeds": embeddings})
    assert len(calls) == 1


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "dynamic", "factor": 4.0},
        {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8},
    ],
    ids=lambda scaling: scaling["rope_type"],
)
def test_rotary_scaling_that_depends_on_the_length(session, scaling):
    rope = scaling | {"rope_theta": 100.0, "original_max_position_embeddings": 8}
    positions = 8 if scaling["rope_type"] == "dynamic" else 32
    models = pair(session, "llama", rope_parameters=rope, max_position_embeddings=positions)
    assert_same_logits(*models, prompt(7), tokens=4)


def test_threads_share_a_model(llama):
    local, moved = llama
    prompts = [prompt(5 + 20 * i, seed=i) for i in range(4)]
    answers = {}

    def work(i):
        answers[i] = moved.generate(**prompts[i], max_new_tokens=15).tolist()

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = [local.generate(**each, max_new_tokens=15).tolist() for each in prompts]
    assert answers == dict(enumerate(expected))


@pytest.mark.parametrize("endpoint", [0, 1], ids=["one node", "two nodes"])
def test_a_model_on_two_devices(daemon, session, llama, endpoint):
    local, moved = llama[0], copy.deepcopy(llama[0])
    with devclient.connect(daemon.endpoints[endpoint], "cpu:1") as other:
        devclient.torch.to(moved, [session, other])
        assert devclient.torch.session_of(moved.model.layers[1].mlp.up_proj) is other
        assert_same_answers(local, moved, prompt(20, 3), repetition_penalty=1.3)

        def trips(tokens):
            before = session.stats().round_trips + other.stats().round_trips
            moved.generate(**prompt(20, 3), max_new_tokens=tokens)
            return session.stats().round_trips + other.stats().round_trips - before

        assert endpoint == 0 or trips(15) - trips(5) <= 20
