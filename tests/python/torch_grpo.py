"""GRPO's update in PyTorch, a sequence at a time, and mini-batches that reach all its branches."""

import itertools
import math
from collections import Counter

import torch
from peft import PeftModel, get_peft_model_state_dict, set_peft_model_state_dict

# Of the trained to the sampled probability. Each is 4% or more from every bound that the tests
# set, so that rounding cannot change a branch.
RATIOS = [1.0, 0.5, 0.85, 1.1, 1.25, 1.6, 2.5, 5.0, 0.75]


def token_losses(logprob, behaviour, reference, entropy, advantage, settings, stale_weight=1):
    """The terms of each token's loss, and whether it took each branch."""
    ratio = (logprob - behaviour).exp()
    low, high = 1 - settings["train.clip_low"], 1 + settings["train.clip_high"]
    policy = torch.maximum(-advantage * ratio, -advantage * ratio.clamp(low, high))
    if advantage < 0:
        policy = policy.clamp(max=-advantage * settings["train.dual_clip"])
    masked = logprob < settings.get("off_policy.min_logprob", -math.inf)
    policy = stale_weight * policy.masked_fill(masked, 0)
    d = (reference - logprob).clamp(-20, 20)
    kl = (d.exp() - d - 1).clamp(max=10) if settings["train.kl"] else torch.zeros_like(d)
    return {
        "loss": policy + settings["train.kl"] * kl - settings["train.entropy"] * entropy,
        "entropy": entropy,
        "kl": kl,
        "clipped_high": (ratio > high) & (advantage > 0) & ~masked,
        "clipped_low": (ratio < low) & (advantage < 0) & ~masked,
        "clipped_dual": (ratio > settings["train.dual_clip"]) & (advantage < 0) & ~masked,
        "masked": masked,
        "kl_capped": kl == 10,
    }


TEACHER_TOP_K = 32


def teacher_kl(logprobs, token):
    """KL(teacher || student) over the tokens that the teacher lists, and a bucket for the rest."""
    teacher = logprobs.new_tensor([listed["logprob"] for listed in token["teacher"]]).exp()
    if not token["allowed"]:
        is_listed = torch.zeros_like(logprobs, dtype=torch.bool)
        is_listed[[listed["id"] for listed in token["teacher"]]] = True
        logprobs = torch.cat([logprobs[is_listed], logprobs[~is_listed].logsumexp(0, True)])
        teacher = torch.cat([teacher, 1 - teacher.sum(0, True)])
    return torch.nn.functional.kl_div(logprobs, teacher, reduction="sum")


class Learner:
    """Trains a PeftModel's adapter, or all of a plain model. Ids from `n_tokens` up are padding."""

    def __init__(self, model, reference, n_tokens, settings):
        self.model, self.reference = model, reference
        self.n_tokens, self.settings = n_tokens, settings
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.optimiser = torch.optim.AdamW(
            self.parameters.values(),
            lr=settings["train.lr"],
            betas=(settings["train.beta1"], settings["train.beta2"]),
            eps=settings["train.eps"],
            weight_decay=settings["train.weight_decay"],
        )

    def distributions(self, model, turn):
        """Each token that was not forced, its alternatives, and their log-probabilities."""
        ids = turn["prompt"] + [token["id"] for token in turn["response"]]
        logits = model(torch.tensor([ids])).logits[0, len(turn["prompt"]) - 1 :].double()
        logits = logits / self.settings["rollout.temperature"]
        for row, token in zip(logits, turn["response"], strict=False):
            allowed = token["allowed"] or range(self.n_tokens)
            if len(allowed) > 1:
                yield token, allowed, row[list(allowed)].log_softmax(0)

    def score(self, model, turn):
        """The log-probability, the entropy and the KL from any teacher, at each of those tokens."""
        scores = []
        for token, allowed, logprobs in self.distributions(model, turn):
            entropy = -(logprobs.exp() * logprobs).sum()
            kl = teacher_kl(logprobs, token) if "teacher" in token else entropy.new_zeros(())
            scores.append(torch.stack([logprobs[allowed.index(token["id"])], entropy, kl]))
        return torch.stack(scores).T

    def record_teacher(self, turn):
        """The teacher is the same weights, with a hint before the prompt."""
        hinted = {**turn, "prompt": turn["hint"] + turn["prompt"]}
        for token, allowed, logprobs in self.distributions(self.model, hinted):
            n_listed = len(token["allowed"]) or TEACHER_TOP_K
            places = sorted(logprobs.topk(n_listed).indices.tolist())
            token["teacher"] = [{"id": allowed[i], "logprob": logprobs[i].item()} for i in places]

    @torch.no_grad()
    def record(self, batch):
        """Notes each token's reference score, and the sampled one that gives it the next ratio."""
        ratios = itertools.cycle(RATIOS)
        for turn in filter(unforced, batch):
            now, reference = (self.score(m, turn)[0].tolist() for m in [self.model, self.reference])
            for token, logprob, frozen in zip(unforced(turn), now, reference, strict=True):
                token.update(logprob=logprob - math.log(next(ratios)), reference=frozen)
            if turn.get("loss") == "distillation":
                self.record_teacher(turn)

    def backward(self, batch):
        """The gradient of the sum of each kind's mean loss, its norm, and the sum of each term."""
        n_of_kind = Counter(turn.get("loss") for turn in batch for _ in unforced(turn))
        sums = Counter(targets=sum(len(unforced(turn)) for turn in batch))
        self.optimiser.zero_grad()
        for turn in filter(unforced, batch):
            logprob, entropy, from_teacher = self.score(self.model, turn)
            recorded = [[token["logprob"], token["reference"]] for token in unforced(turn)]
            behaviour, reference = logprob.new_tensor(recorded).T
            if turn.get("loss") == "cross_entropy":
                terms = {"loss": -logprob, "entropy": entropy}
            elif turn.get("loss") == "distillation":
                terms = {"loss": from_teacher, "teacher_kl": from_teacher, "entropy": entropy}
            else:
                settings = {**self.settings}
                if "min_logprob" in turn:
                    settings["off_policy.min_logprob"] = turn["min_logprob"]
                weight = 1
                if turn.get("stale"):
                    sampled = {**turn, "prompt": turn.get("sampled_prompt", turn["prompt"])}
                    anchor = self.score(self.model, sampled)[0].detach()
                    weight = (
                        (anchor - behaviour)
                        .exp()
                        .clamp(max=settings["train.importance_sampling_cap"])
                    )
                    behaviour = anchor
                terms = token_losses(
                    logprob, behaviour, reference, entropy, turn["advantage"], settings, weight
                )
            mean = turn.get("weight", 1) * terms["loss"].sum() / n_of_kind[turn.get("loss")]
            terms["loss"] = mean * sums["targets"]
            mean.backward()
            others = self.settings["train.kl"] or self.settings["train.entropy"]
            if turn["advantage"] or others or "loss" in turn:
                sums["scored"] += len(logprob)
            else:
                del terms["entropy"]  # which the engine does not compute
            sums.update({name: term.sum().item() for name, term in terms.items()})
        grads = self.named(lambda parameter: parameter.grad)
        norm = torch.nn.utils.get_total_norm(grads.values()).item()
        return {**sums, "grads": grads, "grad_norm": norm}

    def update(self, batch):
        self.record(batch)
        result = self.backward(batch)
        if self.settings["train.max_grad_norm"]:
            torch.nn.utils.clip_grad_norm_(
                self.parameters.values(), self.settings["train.max_grad_norm"]
            )
        self.optimiser.step()
        return {**result, "weights": self.named(torch.Tensor.detach)}

    def named(self, take):
        """A copy of something of each parameter, under the name that it is stored by."""
        values = {name: take(parameter).clone() for name, parameter in self.parameters.items()}
        if not isinstance(self.model, PeftModel):
            return values
        return get_peft_model_state_dict(self.model, values, save_embedding_layers=False)

    def load(self, weights):
        if isinstance(self.model, PeftModel):
            set_peft_model_state_dict(self.model, weights)
        else:
            self.model.load_state_dict(weights, strict=False)  # a tied head is not listed


def worst_error(got, expected):
    """The largest relative error of any tensor. One that should be zero must be so exactly."""
    assert got.keys() == expected.keys()
    errors = [(got[name] - x).norm() / x.norm().clamp(min=1e-30) for name, x in expected.items()]
    return torch.stack(errors).max().item()


def unforced(turn):
    return [token for token in turn["response"] if len(token["allowed"]) != 1]


def make_batch(rng, n_tokens, n_long=150):
    """Turns that share prefixes in every way, with free, constrained and forced tokens."""

    def ids(n):
        return [rng.randrange(n_tokens) for _ in range(n)]

    def respond(*widths):  # 0 is a free token, and 1 a forced one
        sets = [rng.sample(range(n_tokens), width) for width in widths]
        return [{"id": rng.choice(allowed or ids(1)), "allowed": allowed} for allowed in sets]

    system = ids(11)
    task, other_task = system + ids(8), system + ids(23)
    first, second = respond(0, 0, 4, 1, 3, 0), respond(5, 1, 1, 2, 0, 1, 1)
    chosen, allowed = second[0]["id"], second[0]["allowed"]
    turns = [
        (task, first, 1.0),
        (task, first, -0.7),  # the same sequence
        (task, first[:3] + respond(0, 6, 0), -1.3),  # parts in mid-response
        (task, first[:2], 0.4),  # ends inside another
        (task + [token["id"] for token in first] + ids(5), respond(0, 3, 0, 0), -0.9),  # a chat
        (other_task, second, 0.8),
        (other_task, [{"id": chosen, "allowed": []}, *second[1:]], -1.1),  # one node, other sets
        (other_task, [{"id": chosen, "allowed": allowed[::-1]}], 0.6),
        (other_task, respond(5, 0), -0.5),
        (other_task, respond(1, 1), 2.0),  # nothing to learn from
        (system, respond(0, 7, 0), 0.0),
        ([n_tokens - 1], [{"id": 0, "allowed": []}, {"id": n_tokens - 1, "allowed": []}], 1.5),
        (ids(3), respond(*[0] * n_long), -0.2),  # more rows than the head takes at once
    ]
    rng.shuffle(turns)
    return [
        {"prompt": prompt, "response": [dict(token) for token in tokens], "advantage": advantage}
        for prompt, tokens, advantage in turns
    ]
