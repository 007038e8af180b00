"""The samplers of docs/sampling.md in NumPy, by sorting and brute force. A removed candidate's logit is -inf."""

import itertools
import math

import numpy as np

DEFAULTS = {
    "seed": 1,
    "sampler_seq": "edskypmxt",
    "temp": 0.8,
    "dynatemp_range": 0,
    "dynatemp_exp": 1,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.05,
    "typical": 1,
    "top_n_sigma": -1,
    "min_keep": 0,
    "xtc_probability": 0,
    "xtc_threshold": 0.1,
    "repeat_last_n": 64,
    "repeat_penalty": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "dry_multiplier": 0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_penalty_last_n": 64,
    "dry_sequence_breaker": ["\n", ":", '"', "*"],
    "mirostat": 0,
    "mirostat_ent": 5,
    "mirostat_lr": 0.1,
    "adaptive_target": -1,
    "adaptive_decay": 0.9,
    "logit_bias": [],
    "ignore_eos": False,
}


def splitmix(key, counters):
    z = np.uint64(key) + (np.atleast_1d(counters).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def uniform(key, counters):
    return ((splitmix(key, counters) >> np.uint64(12)).astype(np.float64) + 0.5) / 2**52


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - math.log(np.exp(shifted).sum())


def softmax(logits):
    return np.exp(log_softmax(logits))


def entropy(logits):
    log_p = log_softmax(logits)[logits > -np.inf]
    return -(np.exp(log_p) * log_p).sum()


def likeliest_first(logits):
    order = np.argsort(-logits, kind="stable")
    return order[logits[order] > -np.inf]


def keep(logits, tokens):
    kept = np.full_like(logits, -np.inf)
    kept[tokens] = logits[tokens]
    return kept


class Reference:
    """`texts` are the tokens' bytes and `ends` those that end generation, of which the first also ends a turn."""

    def __init__(self, texts, ends, settings, suppressed=(), choice=0):
        self.texts, self.ends, self.suppressed, self.choice = texts, list(ends), list(suppressed), choice
        for name, value in (DEFAULTS | settings).items():
            setattr(self, name, float(np.float32(value)) if isinstance(value, float) else value)
        self.mu = 2 * self.mirostat_ent
        self.weight = 1 / (1 - self.adaptive_decay)
        self.weighted_sum = self.adaptive_target * self.weight

    def window(self, last_n):
        return self.history if last_n < 0 else self.history[max(len(self.history) - last_n, 0) :]

    def penalties(self, logits):
        window = self.window(self.repeat_last_n)
        for token in set(window):
            repeat = np.float32(self.repeat_penalty)
            logits[token] = logits[token] * repeat if logits[token] <= 0 else logits[token] / repeat
            logits[token] -= np.float32(window.count(token) * self.frequency_penalty + self.presence_penalty)
        return logits

    def dry(self, logits):
        window = self.window(self.dry_penalty_last_n)
        if self.dry_multiplier == 0 or self.dry_base < 1 or len(window) <= self.dry_allowed_length:
            return logits
        breakers = [text.encode() for text in self.dry_sequence_breaker if text != "none"]
        text = b"".join(self.texts[token] for token in window)
        last_break = max([text.rfind(b) + len(b) for b in breakers if b in text], default=0)
        starts = np.cumsum([0] + [len(self.texts[token]) for token in window[:-1]])
        limit = int((starts >= last_break).sum())
        longest = {}
        for end in range(1, len(window)):
            fits = [n for n in range(min(end, limit) + 1) if window[end - n : end] == window[len(window) - n :]]
            longest[window[end]] = max(longest.get(window[end], 0), *fits)
        for token, length in longest.items():
            if length >= self.dry_allowed_length and not any(b in self.texts[token] for b in breakers):
                logits[token] -= np.float32(self.dry_multiplier * self.dry_base ** (length - self.dry_allowed_length))
        return logits

    def cut_n_sigma(self, logits):
        if self.top_n_sigma <= 0:
            return logits
        wide = logits.astype(np.float64)
        return keep(logits, wide >= wide.max() - self.top_n_sigma * wide[wide > -np.inf].std())

    def cut_k(self, logits):
        return keep(logits, likeliest_first(logits)[: self.top_k or None])

    def cut_mass(self, logits, order, share, side):
        weights = np.exp(logits[order].astype(np.float64) - logits.max())
        n = np.searchsorted(np.cumsum(weights), share * weights.sum(), side) + 1
        return keep(logits, order[: max(n, self.min_keep)])

    def cut_typical(self, logits):
        if self.typical >= 1:
            return logits
        live = np.flatnonzero(logits > -np.inf)
        distance = np.abs(-log_softmax(logits)[live] - entropy(logits))
        return self.cut_mass(logits, live[np.argsort(distance, kind="stable")], self.typical, "right")

    def cut_p(self, logits):
        return logits if self.top_p >= 1 else self.cut_mass(logits, likeliest_first(logits), self.top_p, "left")

    def cut_min_p(self, logits):
        if self.min_p <= 0:
            return logits
        n = (logits.astype(np.float64) >= float(logits.max()) + math.log(self.min_p)).sum()
        return keep(logits, likeliest_first(logits)[: max(n, self.min_keep)])

    def xtc(self, logits):
        if uniform(self.key, 1 << 32 | self.stage)[0] > self.xtc_probability:
            return logits
        order = likeliest_first(logits)
        n_likely = (softmax(logits)[order] >= self.xtc_threshold).sum()
        enough = n_likely >= 2 and len(order) - n_likely + 1 >= self.min_keep
        return keep(logits, order[n_likely - 1 :]) if enough else logits

    def temperature(self, logits):
        t, n = self.temp, (logits > -np.inf).sum()
        if self.dynatemp_range > 0 and not self.mirostat and n > 1:
            low, high = max(t - self.dynatemp_range, 0), t + self.dynatemp_range
            t = low + (high - low) * (entropy(logits) / math.log(n)) ** self.dynatemp_exp
        return logits / np.float32(t) if t > 0 else keep(logits, likeliest_first(logits)[:1])

    def infill(self, logits):
        order, p = likeliest_first(logits), softmax(logits)
        if 3 * p[self.ends].sum() * len(order) > 1 - p[self.ends].sum():
            return keep(logits, self.ends)
        share = {token: p[token] for token in order[:256]}
        for a, b in itertools.permutations(list(share), 2):
            if a in share and b in share and self.texts[a] and self.texts[b].startswith(self.texts[a]):
                winner, loser = (b, a) if share[b] > share[a] else (a, b)
                share[winner] += share.pop(loser)
        share = {token: s for token, s in share.items() if s >= 0.2 or token in self.ends}
        n_text = len(set(share) - set(self.ends))
        if n_text == 0:
            return keep(np.zeros_like(logits), self.ends[:1]) if self.may_end_turn else logits
        least = sum(share.values()) / (n_text + 1)
        return keep(logits, [token for token, s in share.items() if s >= least or token in self.ends])

    def cut_mirostat(self, logits):
        order, log_p = likeliest_first(logits), log_softmax(logits)
        if len(order) == 1:
            return logits
        if self.mirostat == 2:
            return keep(logits, order[: max((-log_p / math.log(2) <= self.mu).sum(), 1)])
        drops = -np.diff(log_p[order[:100]])
        t = np.diff(np.log(np.arange(1, len(drops) + 2)))
        s = (t @ drops) / (t @ t)
        with np.errstate(divide="ignore", over="ignore"):
            k = ((s - 1) * 2**self.mu / (1 - len(logits) ** (1 - s))) ** (1 / s)
        return keep(logits, order[: int(np.clip(k, 1, len(logits)))])

    def stages(self):
        """The ones that are on, which is how XTC's noise counts them."""
        penalises = self.repeat_penalty != 1 or self.frequency_penalty or self.presence_penalty
        table = {
            "e": (self.penalties, penalises and self.repeat_last_n),
            "d": (self.dry, self.dry_multiplier and self.dry_base >= 1 and self.dry_penalty_last_n),
            "s": (self.cut_n_sigma, self.top_n_sigma > 0),
            "k": (self.cut_k, self.top_k > 0),
            "y": (self.cut_typical, self.typical < 1),
            "p": (self.cut_p, self.top_p < 1),
            "m": (self.cut_min_p, self.min_p > 0),
            "x": (self.xtc, self.xtc_probability > 0 and self.xtc_threshold <= 0.5),
            "t": (self.temperature, self.temp != 1 or self.dynatemp_range > 0),
            "i": (self.infill, True),
            "a": (None, False),
        }
        if self.mirostat:
            return [self.temperature, self.cut_mirostat]
        return [table[letter][0] for letter in self.sampler_seq if table[letter][1]]

    def draw(self, logits, history, allowed=None):
        """The token, and the log-probabilities that it was drawn from. None if every token is banned."""
        logits, self.history = np.array(logits, np.float32), history
        self.key = splitmix(splitmix(self.seed, self.choice)[0], len(history))[0]
        biases = np.zeros_like(logits)
        for token, bias in self.logit_bias:
            biases[token] += np.float32(bias)
        biases[self.suppressed + (self.ends if self.ignore_eos else [])] = -np.inf
        logits = logits + biases if allowed is None else keep(logits + biases, allowed)
        if logits.max() == -np.inf:
            return None
        self.may_end_turn = logits[self.ends[0]] > -np.inf
        for self.stage, stage in enumerate(self.stages()):  # noqa: B020
            logits = stage(logits)

        before = softmax(logits)
        adapts = "a" in self.sampler_seq and self.adaptive_target >= 0 and not self.mirostat
        if adapts:
            distance = abs(before - np.clip(2 * self.adaptive_target - self.weighted_sum / self.weight, 0, 1)) / 0.3
            logits = np.where(logits > -np.inf, 5 - 10 * distance**2 / (1 + distance), -np.inf)
        log_p = log_softmax(logits)
        token = int(np.argmax(log_p - np.log(-np.log(uniform(self.key, np.arange(len(logits)))))))
        self.mu -= self.mirostat_lr * (-log_p[token] / math.log(2) - self.mirostat_ent)
        self.weighted_sum = before[token] + self.adaptive_decay * self.weighted_sum
        self.weight = 1 + self.adaptive_decay * self.weight
        return token, log_p
