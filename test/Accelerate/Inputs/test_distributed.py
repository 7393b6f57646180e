"""The example for several GPUs, as two processes over gloo, against one process."""

import multiprocessing
import os
import unittest

import generate
import tokenizers
import torch
import torch.distributed as dist
import transformers
from common import SIZES, fresh, make, row_errors, save
from families import FAMILIES

import kiln_torch
from kiln_torch import launcher

PROMPT, STEPS = [5, 9, 33, 2], 2
# gpt-oss has sinks and biases to share out, and Gemma a norm after the ranks' sum.
CASES = [("gpt_oss", "tensor"), ("gpt_oss", "experts")]
if os.environ.get("KILN_SLOW_TESTS"):
    CASES += [("gemma3_text", "tensor"), ("qwen2_moe", "experts"), ("deepseek_v3", "experts")]


def save_with_tokenizer(family):
    folder = save(make(family, **FAMILIES[family]))
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(SIZES["vocab_size"])}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return folder


def run_rank(rank, folders, store, output):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    flags = ["--simulate", f"--tokens={STEPS}", "--prompt", " ".join(f"w{i}" for i in PROMPT)]
    logits = [generate.main([str(folders[family]), "--by", by, *flags]) for family, by in CASES]
    torch.save(logits, output)
    dist.destroy_process_group()


class TwoProcesses(unittest.TestCase):
    def test_ranks_give_the_logits_of_one_process(self):
        """The ranks are forks, which saves their imports. So this precedes any simulated call."""
        folders = {family: save_with_tokenizer(family) for family in dict(CASES)}
        launcher.get_library()
        store, outputs = fresh(), [fresh(), fresh()]
        ranks = [
            multiprocessing.get_context("fork").Process(
                target=run_rank, args=(rank, folders, store, output), daemon=True
            )
            for rank, output in enumerate(outputs)
        ]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(900)
            self.assertEqual(rank.exitcode, 0)

        for (family, by), first, second in zip(CASES, *map(torch.load, outputs), strict=True):
            with self.subTest(family=family, by=by):
                self.assertTrue(torch.equal(first, second))
                model = kiln_torch.from_pretrained(folders[family], simulate=True, quiet=True)
                tokens = torch.tensor([PROMPT + first.argmax(1).tolist()[:-1]])
                alone = model(tokens).logits[0, -STEPS:]
                self.assertLess(row_errors(first, alone).max(), 0.03)
