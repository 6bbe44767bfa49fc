"""torch_peer.py ROW PRECISION OUTPUTS MODEL: repeats in PyTorch the work that `twinroll bench` left
in OUTPUTS. Prints its speed, its peak memory, and how far its results are from twinroll's.

It chooses tokens as a sampler must, but goes on with twinroll's, so that the results can agree.
"""

import contextlib
import copy
import ctypes
import inspect
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
MICROBATCH_TOKENS = {"cpu": 2048, "cuda": 4096}
BRIEF_RUN_S = 0.05

Batch = dict[str, Tensor]  # prompt, response, logprobs and advantage, a row for each sequence


def split(batch: Batch, size: int) -> Iterator[Batch]:
    for first in range(0, len(batch["prompt"]), size):
        yield {key: value[first : first + size] for key, value in batch.items()}


def pick(logprobs: Tensor, tokens: Tensor) -> Tensor:
    return logprobs.gather(-1, tokens[..., None])[..., 0]


def read_memory_bytes(label: str) -> int:
    found = re.search(label + r":\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) << 10 if found else 0


class Peer:
    def __init__(self, precision: str, outputs: Path) -> None:
        self.outputs, self.dtype = outputs, DTYPES[precision]
        self.work = json.loads((outputs / "work.json").read_bytes())
        self.settings = self.work["settings"]
        self.device = self.settings["device"]
        self.batches: list[Batch] = [
            {key: torch.tensor([x[key] for x in batch], device=self.device) for key in batch[0]}
            for batch in self.work.pop("batches")
            if batch
        ]
        self.errors: dict[str, float] = {}
        self.has_adapter = self.settings["train"]["weights"] == "lora"
        torch.set_num_threads(self.settings["cpu"]["threads"])

    def load(self, model: str, trains: bool) -> None:
        """Weights that are all trained are fp32, as ours are, and bf16 is then autocast."""
        self.library_bytes = read_memory_bytes("VmRSS")
        dtype = torch.float32 if trains and not self.has_adapter else self.dtype
        self.casts = dtype != self.dtype
        base: Any = transformers.AutoModelForCausalLM.from_pretrained(
            model, dtype=dtype, attn_implementation="sdpa", local_files_only=True
        )
        parameters = inspect.signature(base.forward).parameters
        self.cache_key = "cache" if "cache" in parameters else "past_key_values"
        self.model: Any = base.to(self.device)
        self.reference = self.model
        if self.has_adapter:
            self.model = peft.PeftModel.from_pretrained(
                self.model, self.outputs, is_trainable=True, autocast_adapter_dtype=False
            )
        elif trains and self.settings["train"]["kl"]:
            self.reference = copy.deepcopy(self.model).to(self.dtype)
        self.parameters = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        options = self.settings["train"]
        self.optimiser = torch.optim.AdamW(
            self.parameters.values(),
            lr=options["lr"],
            betas=(options["beta1"], options["beta2"]),
            eps=options["eps"],
            weight_decay=options["weight_decay"],
            fused=True,
        )
        self.forget_peak()

    def forget_peak(self) -> None:
        if self.device == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        ctypes.CDLL(None).malloc_trim(0)
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")

    def peak_bytes(self) -> int:
        if self.device == "cuda":
            return torch.cuda.max_memory_reserved()
        return read_memory_bytes("VmHWM") - self.library_bytes

    # Timing

    def clock(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def time_once(self, work: Callable[[], object], n_calls: int = 1) -> float:
        start = self.clock()
        for _ in range(n_calls):
            work()
        return (self.clock() - start) / n_calls

    def median(self, measure: Callable[[], float]) -> float:
        return statistics.median(measure() for _ in range(self.settings["bench"]["repeats"]))

    def time_brief(self, work: Callable[[], object]) -> float:
        work()
        n_calls = int(1 + BRIEF_RUN_S / self.time_once(work))
        return self.median(lambda: self.time_once(work, n_calls))

    # Checks

    def note(self, name: str, error: Tensor) -> None:
        self.errors[name] = max(self.errors.get(name, 0), float(error.nan_to_num(torch.inf)))

    def check_logprobs(self, logprobs: Tensor, batch: Batch) -> None:
        self.note("logprobs", (logprobs - batch["logprobs"]).abs().mean())

    def check_gradient(self, gradient: dict[str, Tensor]) -> None:
        ours = load_file(self.outputs / "gradient.safetensors", device=self.device)
        pairs = [
            (g.float(), ours.pop(name.replace(".default", ""))) for name, g in gradient.items()
        ]
        assert not ours, f"PyTorch lacks {next(iter(ours))}"
        distance = torch.stack([(a - b).norm() for a, b in pairs]).norm()
        self.note("gradient", distance / torch.stack([a.norm() for a, _ in pairs]).norm())

    # The model

    def merge(self) -> None:
        if self.has_adapter:
            self.model = self.model.merge_and_unload()

    @contextlib.contextmanager
    def merged(self) -> Iterator[None]:
        if self.has_adapter:
            self.model.merge_adapter()
        yield
        if self.has_adapter:
            self.model.unmerge_adapter()

    @contextlib.contextmanager
    def as_reference(self) -> Iterator[None]:
        trained, self.model = self.model, self.reference
        with trained.disable_adapter() if self.has_adapter else contextlib.nullcontext():
            yield
        self.model = trained

    def logits(self, tokens: Tensor, n_last: int, cache: Any = None) -> Tensor:
        caching = {"use_cache": cache is not None, self.cache_key: cache}
        with torch.autocast(self.device, torch.bfloat16, enabled=self.casts):
            logits: Tensor = self.model(tokens, logits_to_keep=n_last, **caching).logits
        return logits[..., : self.work["vocabulary"]].float()

    def new_cache(self, batch: Batch, is_static: bool) -> Any:
        length = batch["prompt"].shape[1] + batch["response"].shape[1]
        if is_static:
            return transformers.StaticCache(config=self.model.config, max_cache_len=length)
        return transformers.DynamicCache(config=self.model.config)

    def respond(
        self, batch: Batch, cache: Any, n_cached: int = 0, temperature: float = 0
    ) -> Tensor:
        """The log-probabilities of the responses, a token at a time."""
        tokens, chosen = batch["prompt"][:, n_cached:], []
        for following in batch["response"].T:
            logits = self.logits(tokens, 1, cache)[:, 0]
            logprobs = (logits / temperature if temperature else logits).log_softmax(-1)
            if temperature:  # several times faster on a CPU than torch.multinomial
                torch.searchsorted(logprobs.exp().cumsum(-1), torch.rand_like(logprobs[:, :1]))
            else:
                logprobs.argmax(-1)
            chosen.append(pick(logprobs, following))
            tokens = following[:, None]
        return torch.stack(chosen, 1)

    def response_logits(self, batch: Batch) -> Tensor:
        tokens = torch.cat([batch["prompt"], batch["response"][:, :-1]], 1)
        return self.logits(tokens, batch["response"].shape[1])

    def supervised_loss(self, batch: Batch) -> Tensor:
        logits = self.response_logits(batch).flatten(0, 1)
        return cross_entropy(logits, batch["response"].flatten(), reduction="sum")

    def grpo_loss(self, batch: Batch) -> Tensor:
        options, temperature = self.settings["train"], self.settings["rollout"]["temperature"]
        if options["kl"]:
            with torch.no_grad(), self.as_reference():
                reference = (self.response_logits(batch) / temperature).log_softmax(-1)
                reference = pick(reference, batch["response"])
        everything = (self.response_logits(batch) / temperature).log_softmax(-1)
        logprobs, advantage = pick(everything, batch["response"]), batch["advantage"][:, None]
        ratio = (logprobs - batch["logprobs"]).exp()
        loss = -advantage * torch.where(
            advantage >= 0,
            ratio.clamp(max=1 + options["clip_high"]),
            ratio.clamp(1 - options["clip_low"], options["dual_clip"]),
        )
        if options["kl"]:
            loss = loss + options["kl"] * ((reference - logprobs).expm1() - (reference - logprobs))
        if options["entropy"]:
            loss = loss + options["entropy"] * (everything.exp() * everything).sum(-1)
        return loss.sum()

    def accumulate(self, batch: Batch, summed_loss: Callable[[Batch], Tensor]) -> Tensor:
        length = batch["prompt"].shape[1] + batch["response"].shape[1] - 1
        losses = []
        for part in split(batch, max(1, MICROBATCH_TOKENS[self.device] // length)):
            loss = summed_loss(part) / batch["response"].numel()
            torch.autograd.backward(loss)
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def copy_gradient(self) -> dict[str, Tensor]:
        """Of all weights, only the first layer's: a whole copy would count as memory."""
        return {
            name: p.grad.clone()
            for name, p in self.parameters.items()
            if p.grad is not None and (self.has_adapter or name.startswith("model.layers.0."))
        }

    def apply(self) -> None:
        if limit := self.settings["train"]["max_grad_norm"]:
            torch.nn.utils.clip_grad_norm_(self.parameters.values(), limit, foreach=True)
        self.optimiser.step()
        self.optimiser.zero_grad()

    # The rows. Each returns tokens a second for its lines of the table.

    def prefill(self) -> dict[str, float]:
        self.merge()
        batch = self.batches[0]

        def work() -> Tensor:
            return self.respond(batch, self.new_cache(batch, is_static=False))

        with torch.inference_mode():
            self.check_logprobs(work(), batch)
            return {"prefill": batch["prompt"].numel() / self.median(lambda: self.time_once(work))}

    def time_decode(self, batch: Batch, cache: Any) -> float:
        n_cached = batch["prompt"].shape[1] - 1
        return self.time_once(
            lambda: self.check_logprobs(self.respond(batch, cache, n_cached), batch)
        )

    def decode(self) -> dict[str, float]:
        self.merge()
        batch = self.batches[0]
        with torch.inference_mode():
            dynamic, static = (self.new_cache(batch, is_static) for is_static in (False, True))
            for cache in dynamic, static:
                self.logits(batch["prompt"][:, :-1], 1, cache)

            def time_copy(filled: Any) -> float:
                return self.time_decode(batch, copy.deepcopy(filled))

            time_copy(dynamic)
            faster = min(dynamic, static, key=time_copy)
            del dynamic, static, cache
            seconds = self.median(lambda: time_copy(faster))
            self.forget_peak()  # so that one cache counts, and not the trials' copies
            self.time_decode(batch, faster)
        return {"decode": batch["response"].numel() / seconds}

    def train(self) -> dict[str, float]:
        batch = self.batches[0]
        self.note(
            "logprobs", (self.accumulate(batch, self.supervised_loss) - self.work["loss"]).abs()
        )
        self.check_gradient(self.copy_gradient())
        self.apply()

        def work() -> None:
            self.accumulate(batch, self.supervised_loss)
            self.apply()

        n_tokens = batch["prompt"].numel() + batch["response"][:, 1:].numel()
        return {"train": n_tokens / self.median(lambda: self.time_once(work))}

    def step(self) -> dict[str, float]:
        """It shares nothing, so any batch of a turn for each episode is the same work."""
        turns = {key: torch.cat([b[key] for b in self.batches]) for key in self.batches[0]}
        options, gradient = self.settings["rollout"], None
        start = self.clock()
        with self.merged(), torch.inference_mode():
            for batch in split(turns, options["max_episodes"]):
                cache = self.new_cache(batch, is_static=True)
                self.check_logprobs(self.respond(batch, cache, 0, options["temperature"]), batch)
        del cache
        for batch in self.batches:
            self.accumulate(batch, self.grpo_loss)
            gradient = gradient or self.copy_gradient()
            self.apply()
        seconds = self.clock() - start
        self.check_gradient(gradient or {})
        return {"step": (turns["prompt"].numel() + turns["response"].numel()) / seconds}

    def attention(self) -> dict[str, float]:
        """Flash attention knows no trees, so a tree costs it what the separate sequences do."""
        n_query, n_kv, dim = self.work["heads"]
        group, length = self.settings["rollout"]["group"], self.settings["bench"]["length"]
        inputs = [
            torch.empty(group, length, n_heads, dim, dtype=self.dtype, device=self.device)
            .uniform_(-1, 1)
            .transpose(1, 2)
            .requires_grad_()
            for n_heads in (n_query, n_kv, n_kv)
        ]

        def forward() -> Tensor:
            query, key, value = inputs
            return scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)

        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            out = forward()
            dout = torch.rand_like(out)
            seconds = {
                "forward": self.time_brief(forward),
                "backward": self.time_brief(
                    lambda: torch.autograd.grad(out, inputs, dout, retain_graph=True)
                ),
            }
        kinds = ("attention", "tree_attention")
        return {f"{kind}/{way}": group * length / s for kind in kinds for way, s in seconds.items()}

    def delta_rule(self) -> dict[str, float]:
        """transformers' own functions, which it runs unless flash-linear-attention is installed."""
        from transformers.models.qwen3_5 import modeling_qwen3_5 as layers

        n_heads, key_dim, value_dim = self.work["delta_heads"]
        group, sizes = self.settings["rollout"]["group"], self.settings["bench"]

        def draw(*tokens: int) -> list[Tensor]:
            """Queries, keys, values, log decays and betas."""
            shapes = [(key_dim,), (key_dim,), (value_dim,), (), ()]
            scales = [1 / key_dim, 1 / key_dim, 1, -0.02, 1]
            return [
                (
                    scale
                    * torch.rand(*tokens, n_heads, *shape, dtype=self.dtype, device=self.device)
                ).requires_grad_()
                for shape, scale in zip(shapes, scales, strict=True)
            ]

        whole, last = draw(group, sizes["length"]), draw(sizes["batch"], 1)
        out = layers.torch_chunk_gated_delta_rule(*whole)[0]
        dout = torch.rand_like(out)
        backward_s = self.time_brief(
            lambda: torch.autograd.grad(out, whole, dout, retain_graph=True)
        )
        state = torch.zeros(sizes["batch"], n_heads, key_dim, value_dim, device=self.device)
        with torch.inference_mode():
            forward_s = self.time_brief(lambda: layers.torch_chunk_gated_delta_rule(*whole))
            decode_s = self.time_brief(
                lambda: layers.torch_recurrent_gated_delta_rule(
                    *last, initial_state=state, output_final_state=True
                )
            )
        return {
            "delta_rule/forward": group * sizes["length"] / forward_s,
            "delta_rule/backward": group * sizes["length"] / backward_s,
            "delta_rule/decode": sizes["batch"] / decode_s,
        }


def run(row: str, precision: str, outputs: Path, model: str) -> dict[str, Any]:
    peer = Peer(precision, outputs)
    if model:
        peer.load(model, trains=row in ("train", "step"))
    return {
        "speeds": getattr(peer, row)(),
        "errors": peer.errors,
        "memory_bytes": peer.peak_bytes() if model else 0,
        "versions": ", ".join(f"{m.__name__} {m.__version__}" for m in (torch, transformers, peft)),
    }


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[1], sys.argv[2], Path(sys.argv[3]), sys.argv[4])))
