"""Hugging Face folders of tiny models with seeded random weights, one for each architecture and variant.

    write_folder("gemma4-e2b", tmp_path)

They need only NumPy. tiny_reference.py loads the same folders in transformers, which checks every name and shape.
"""

import json
from pathlib import Path

import numpy as np
from families import gathered
from safetensors.numpy import save_file
from tiny_configs import FULL, LINEAR, N_VOCAB, ONE_LABEL, SLIDING, WINDOW, decoder, rope, stretched
from tiny_weights import make_weights
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

# Past the window, two page boundaries and every rope's original context. Without 1, which RoBERTa takes for padding.
TOKENS = np.random.RandomState(0).randint(2, N_VOCAB, 150).tolist()
SECOND_SEGMENT = 60


def llama(**settings):
    return decoder("llama", "LlamaForCausalLM", **settings)


def qwen3(kind="Qwen3ForCausalLM", **settings):
    return decoder("qwen3", kind, head_dim=64, **rope("default", 1e6)) | settings


def qwen3moe(**settings):
    experts = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "norm_topk_prob": True}
    return decoder("qwen3_moe", "Qwen3MoeForCausalLM", head_dim=32, **experts) | settings


def qwen35(model_type, kind, **settings):
    layers = {"num_hidden_layers": 3, "layer_types": [LINEAR, FULL, LINEAR], "full_attention_interval": 2}
    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_conv_kernel_dim": 4}
    widths = {"head_dim": 32, "linear_key_head_dim": 32, "linear_value_head_dim": 32}
    positions = rope("default", 1e5, partial_rotary_factor=0.25, mrope_section=[2, 1, 1], mrope_interleaved=True)
    return decoder(model_type, kind, **layers, **heads, **widths, **positions) | settings


def gemma3(**settings):
    own = {"head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": WINDOW, "tie_word_embeddings": True}
    return decoder("gemma3_text", "Gemma3ForCausalLM", **own) | settings


def gemma4(model_type="gemma4_text", kind="Gemma4ForCausalLM", **settings):
    ropes = {
        SLIDING: {"rope_type": "default", "rope_theta": 1e4},
        FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
    }
    layers = {"num_hidden_layers": 3, "layer_types": [SLIDING, SLIDING, FULL], "num_kv_shared_layers": 0}
    own = {"head_dim": 32, "sliding_window": WINDOW, "hidden_size_per_layer_input": 0, "moe_intermediate_size": None}
    head = {"tie_word_embeddings": True, "final_logit_softcapping": 3.0}
    return decoder(model_type, kind, rope_parameters=ropes, **layers, **own, **head) | settings


def gpt_oss(**settings):
    own = {"head_dim": 32, "sliding_window": WINDOW, "layer_types": [SLIDING, FULL], "swiglu_limit": 7.0}
    experts = {"num_local_experts": 5, "num_experts_per_tok": 3, "intermediate_size": 96}
    return decoder("gpt_oss", "GptOssForCausalLM", **own, **experts, **stretched("yarn", truncate=False)) | settings


def phi3(**settings):
    return decoder("phi3", "Phi3ForCausalLM", original_max_position_embeddings=512, rope_theta=1e4) | settings


def bert(model_type, kind, **settings):
    sizes = {"hidden_size": 128, "intermediate_size": 160, "num_hidden_layers": 2, "num_attention_heads": 4}
    tables = {"vocab_size": N_VOCAB, "max_position_embeddings": 256, "type_vocab_size": 2}
    return {"model_type": model_type, "architectures": [kind], "layer_norm_eps": 1e-5} | sizes | tables | settings


KEYS_ARE_VALUES = {"attention_k_eq_v": True, "global_head_dim": 64, "num_global_key_value_heads": 1}

# Configs differ in style as published ones do: rope_scaling or rope_parameters, a period or layer_types, and so on.
CONFIGS = {
    "llama": llama(tie_word_embeddings=True),
    "llama-biases": llama(attention_bias=True, mlp_bias=True, head_dim=64, num_key_value_heads=4),
    "llama-linear": llama(rope_theta=5e4, rope_scaling={"type": "linear", "factor": 4.0}),
    "llama-yarn": llama(**stretched("yarn")),
    "llama-yarn-tuned": llama(**stretched("yarn", beta_fast=4.0, beta_slow=0.5, attention_factor=0.9)),
    "llama3": llama(**stretched("llama3", low_freq_factor=1.0, high_freq_factor=4.0)),
    "mistral": decoder("mistral", "MistralForCausalLM", sliding_window=WINDOW),
    "mixtral": decoder("mixtral", "MixtralForCausalLM", num_local_experts=4, num_experts_per_tok=2, rope_theta=1e6),
    "mistral3": decoder(
        "ministral3",
        "Ministral3ForCausalLM",
        head_dim=32,
        **stretched("yarn", mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3),
    ),
    "qwen2": decoder("qwen2", "Qwen2ForCausalLM", rope_theta=1e6, sliding_window=WINDOW, use_sliding_window=False),
    "qwen2-window": decoder(
        "qwen2", "Qwen2ForCausalLM", sliding_window=WINDOW, use_sliding_window=True, max_window_layers=1
    ),
    "qwen3": qwen3(tie_word_embeddings=True),
    "qwen3-embedding": qwen3(tie_word_embeddings=True),
    "qwen3-reranker": qwen3(),
    "qwen3-classifier": qwen3("Qwen3ForSequenceClassification", **ONE_LABEL),
    "qwen3moe": qwen3moe(),
    "qwen3moe-mixed": qwen3moe(norm_topk_prob=False, mlp_only_layers=[0]),
    "qwen35": qwen35("qwen3_5_text", "Qwen3_5ForCausalLM", mtp_num_hidden_layers=1),
    "qwen35moe": qwen35(
        "qwen3_5_moe_text",
        "Qwen3_5MoeForCausalLM",
        linear_num_value_heads=2,
        num_experts=6,
        num_experts_per_tok=2,
        moe_intermediate_size=64,
        shared_expert_intermediate_size=96,
        mtp_num_hidden_layers=1,
    ),
    "gemma3": gemma3(num_hidden_layers=6, rope_scaling={"rope_type": "linear", "factor": 8.0}),
    "gemma3-rescaled": gemma3(
        sliding_window_pattern=2, query_pre_attn_scalar=24, rope_local_base_freq=500.0, final_logit_softcapping=3.0
    ),
    "gemma4-e2b": gemma4(
        num_hidden_layers=6,
        layer_types=[SLIDING, SLIDING, FULL, SLIDING, SLIDING, FULL],
        num_kv_shared_layers=3,
        use_double_wide_mlp=True,
        hidden_size_per_layer_input=32,
        vocab_size_per_layer_input=N_VOCAB,
        global_head_dim=64,
    ),
    "gemma4-12b": gemma4("gemma4_unified_text", "Gemma4UnifiedForCausalLM", **KEYS_ARE_VALUES),
    "gemma4-26b": gemma4(
        **KEYS_ARE_VALUES, enable_moe_block=True, num_experts=6, top_k_experts=2, moe_intermediate_size=64
    ),
    "gemma4-31b": gemma4(attention_k_eq_v=True, per_layer_config={"2": {"head_dim": 64, "num_key_value_heads": 1}}),
    "gpt-oss": gpt_oss(),
    "gpt-oss-mxfp4": gpt_oss(quantization_config={"quant_method": "mxfp4"}),
    "phi3": phi3(),
    "phi3-window": phi3(sliding_window=WINDOW),
    "phi3-longrope": phi3(
        original_max_position_embeddings=64,
        partial_rotary_factor=0.75,
        tie_word_embeddings=True,
        rope_scaling={
            "type": "longrope",
            "short_factor": [1 + i / 16 for i in range(12)],
            "long_factor": [1.0 + i for i in range(12)],
        },
    ),
    "gpt2": {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "vocab_size": N_VOCAB,
        "n_embd": 128,
        "n_layer": 2,
        "n_head": 4,
        "n_positions": 512,
        "n_ctx": 512,
        "layer_norm_epsilon": 1e-5,
    },
    "bert": bert("bert", "BertModel"),
    "bert-reranker": bert("bert", "BertForSequenceClassification", **ONE_LABEL),
    "xlm-roberta-reranker": bert(
        "xlm-roberta", "XLMRobertaForSequenceClassification", type_vocab_size=1, pad_token_id=1, **ONE_LABEL
    ),
    "distilbert-reranker": {
        "model_type": "distilbert",
        "architectures": ["DistilBertForSequenceClassification"],
        "vocab_size": N_VOCAB,
        "dim": 128,
        "hidden_dim": 160,
        "n_layers": 2,
        "n_heads": 4,
        "max_position_embeddings": 256,
        **ONE_LABEL,
    },
} | gathered("CONFIGS")

VARIANTS = list(CONFIGS)
EMBEDDERS = {"qwen3-embedding": "lasttoken", "bert": "mean"} | gathered("EMBEDDERS")  # With their pooling.
ENCODERS = [name for name in VARIANTS if "bert" in name] + list(gathered("ENCODERS"))
RERANKERS = [name for name in VARIANTS if name.endswith(("-reranker", "-classifier"))]
GENERATORS = [name for name in VARIANTS if name not in EMBEDDERS and name not in RERANKERS]

CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make_tokenizer(is_encoder=False):
    """Bytes, a few merges and three control tokens. The ids from there to N_VOCAB are left unused."""
    specials = ["<|im_start|>", "<|endoftext|>", "<|im_end|>"]
    merges = [("y", "e"), ("ye", "s"), ("n", "o"), ("Ġ", "t"), ("h", "e"), ("Ġt", "he")]
    pieces = specials + sorted(pre_tokenizers.ByteLevel.alphabet()) + [left + right for left, right in merges]
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(specials)
    if is_encoder:
        single = "<|im_start|> $A <|im_end|>"
        markers = [("<|im_start|>", 0), ("<|im_end|>", 2)]
        tokenizer.post_processor = processors.TemplateProcessing(single, f"{single} $B:1 <|im_end|>:1", markers)
    return tokenizer


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1))


def write_folder(name, parent, weights=None, **settings):
    """Writes parent/name and returns its path. `settings` change the config, and the weights' shapes follow."""
    folder = Path(parent) / name
    config = CONFIGS[name] | {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2} | settings
    write_json(folder / "config.json", config)
    weights = make_weights(config) if weights is None else weights
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})

    tokenizer = make_tokenizer(is_encoder=name in ENCODERS)
    if config["model_type"] == "phi3":
        tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])  # llama.cpp insists.
    tokenizer.save(str(folder / "tokenizer.json"))
    roles = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    loading = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": CHAT_TEMPLATE}
    write_json(folder / "tokenizer_config.json", roles | loading)
    if name in EMBEDDERS:
        modules = {"Transformer": "", "Pooling": "1_Pooling"}
        listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in modules.items()]
        write_json(folder / "modules.json", listed)
        write_json(folder / "1_Pooling" / "config.json", {"pooling_mode": EMBEDDERS[name]})
    return folder


def write_greedy_folder(parent):
    """For programs that take no seed. Some draws would end a reply before it has any text."""
    folder = write_folder("llama", parent)
    write_json(folder / "generation_config.json", {"top_k": 1})
    return folder
