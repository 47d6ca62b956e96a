import hashlib
import json
import os
from pathlib import Path

import pytest
import torch

from tests.support.audits import PLANTED, write
from tests.support.data import write_records
from torch_i1.audit import check_tokens

CONFIG = Path(__file__).parents[2] / "examples/configs/omada.yaml"
CLIPS = "data/video-speech/openvid-speech-trunc"


def store(tokens_root, audio, ids):
    digest = hashlib.sha1(os.path.realpath(audio).encode()).hexdigest()
    torch.save(torch.tensor([ids]), write(f"{tokens_root}/{digest[:2]}/{digest[2:4]}/{digest}.pt", ""))


@pytest.fixture(autouse=True)
def stored_tokens(in_scratch_folder):
    write("data/openvid-speech.csv", '\ufeffclip.0,"A man; a dog"\r\n\r\nclip1.wav,Rain\r\n')
    store("cache/openvid-speech-tokens", f"{CLIPS}/clip.0.wav", [4095] * 257)
    store("cache/openvid-speech-tokens", f"{CLIPS}/clip1.wav", [0])
    write("data/speech.jsonl", json.dumps({"speech": "a.wav", "text": "Hello"}))
    store("cache/speech-tokens", "data/speech/a.wav", [1, 2])


def test_stored_tokens_need_no_override_and_no_model(command):
    report = check_tokens(CONFIG)
    assert {name: (flow.samples, flow.cut, flow.max) for name, flow in report.flows.items()} == {
        "v2s": (2, 1, 4095),
        "t2s": (1, 0, 2),
    }
    assert command("--config", CONFIG)[0] == 0
    assert command("--config", CONFIG, "flows.v2s.codebook_size=4095")[0] == 1


def test_defaults_apply_and_the_trainers_own_keys_are_left_alone():
    text = CONFIG.read_text().replace("speech_dir_name: openvid-speech-trunc", "video_root: ${oc.env:NOT_SET_ANYWHERE}")
    assert check_tokens(write("omada.yaml", text.replace("audio_key: speech", "text_key: ???"))).clean


def test_audio_is_encoded_after_one_override():
    write("data/openvid-speech.csv", "clip1\nnew\n")
    write(f"{CLIPS}/new.wav", "RIFF")
    write("speech_units.py", f"class Units:\n    def encode(self, path):\n        return {PLANTED}\nunits = Units()\n")
    flow = check_tokens(CONFIG, flows="v2s", overrides=["audio_encoder.object=speech_units:units"]).flows["v2s"]
    assert [(sample.name, sample.negative, sample.too_large) for sample in flow.offenders] == [
        (f"{CLIPS}/new.wav", 1, 3)
    ]


def test_the_encoder_is_the_configs_own():
    write("data/speech.jsonl", json.dumps({"speech": str(write("b.wav", "RIFF").absolute())}))
    write(
        "units/config.json", json.dumps({"model_type": "emova", "auto_map": {"AutoConfig": "a.B", "AutoModel": "a.C"}})
    )
    report = check_tokens(CONFIG, overrides=["model.vq_model_audio.vq_model_name=units"])
    problem = report.flows["t2s"].offenders[0].problem
    assert "trust_remote_code=true" in problem and "audio_encoder.object" in problem


def test_other_audio_entries_are_reported_as_not_checked():
    flow = check_tokens(write("omada.yaml", CONFIG.read_text() + "      - {name: gigaspeech, subset: xl}\n")).flows[
        "t2s"
    ]
    assert (flow.samples, flow.clean) == (1, False)
    assert "audio_data[1] (gigaspeech) was not checked" in flow.problems[0]


def test_a_sample_is_drawn_from_all_of_a_flows_indexes():
    write("more.jsonl", '{"speech": [3]}\n{"speech": [4]}\n')
    config = write("omada.yaml", CONFIG.read_text() + "      - {name: jsonl, jsonl_path: more.jsonl}\n")
    flows = [check_tokens(config, flows="t2s", samples=1, seed=seed).flows["t2s"] for seed in range(12)]
    assert {(flow.samples, flow.max) for flow in flows} == {(1, 2), (1, 3), (1, 4)}


def test_a_header_in_the_index_is_named_as_the_cause():
    write("data/openvid-speech.csv", "video,caption\nclip1,Rain\n")
    (offender,) = check_tokens(CONFIG).flows["v2s"].offenders
    assert offender.where.endswith("line 1") and "no header" in offender.problem


def test_an_index_that_starts_in_its_second_column_is_named_as_the_cause():
    write("data/openvid-speech.csv", ",clip1,Rain\n")
    assert "first column" in check_tokens(CONFIG).flows["v2s"].offenders[0].problem


def test_captions_use_the_configs_tokenizer_and_limit_with_nothing_added(words):
    write_records("texts", [[{"caption": ["w4 " * 126, "w4 " * 127]}]])
    overrides = [f"model.omada.tokenizer_path={words}", "flows.captions.source=texts"]
    flow = check_tokens(CONFIG, overrides=overrides).flows["captions"]
    assert (flow.max_length, flow.cut, flow.codebook_size, flow.clean) == (128, 1, 50, True)
