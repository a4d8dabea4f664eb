"""Gemma 4's assistant: a seeded one for a checkpoint, and the drafts that transformers gives."""

import json

import torch
import transformers

from tests.support.oracle import Oracle
from tools import checkpoints
from tools.families import gemma4


def write_assistant(target, folder):
    text = json.loads((target / "config.json").read_text())["text_config"]
    heads = (4, text["num_key_value_heads"], text["head_dim"])
    own = gemma4.text_shape("ssF", 48, 72, heads) | {"vocab_size_per_layer_input": 0}
    shared = ("vocab_size", "sliding_window", "attention_k_eq_v", "num_global_key_value_heads")
    own |= {key: text[key] for key in shared if key in text}
    config = {
        "architectures": ["Gemma4AssistantForCausalLM"],
        "model_type": "gemma4_assistant",
        "backbone_hidden_size": text["hidden_size"],
        "text_config": own | {"model_type": "gemma4_text", "use_bidirectional_attention": None},
    }
    folder.mkdir(exist_ok=True)
    checkpoints.write_json(folder / "config.json", config)
    checkpoints.save_tensors(folder, checkpoints.random_tensors(folder, "cpu", gemma4.spread_of))
    return folder


class AssistantOracle(Oracle):
    def __init__(self, folder, assistant, dtype=torch.float32, device="cpu"):
        super().__init__(folder, dtype, device)
        self.text = self.model.model.language_model
        load = transformers.Gemma4AssistantForCausalLM.from_pretrained
        self.assistant = load(assistant, dtype=dtype).to(device)

    @torch.inference_mode()
    def draft_logits(self, conversation, tokens, chains):
        """Each chain is the index of its first draft, and its drafts. Gives the logits of each."""
        seen = {}
        hooks = [
            self.text.layers[0].register_forward_pre_hook(
                lambda _, __, kwargs: seen.update(kwargs), with_kwargs=True
            ),
            self.text.norm.register_forward_hook(lambda *io: seen.update(hidden=io[2])),
        ]
        inputs = self.inputs(conversation)
        self.logprobs(inputs, tokens)
        for hook in hooks:
            hook.remove()

        ids, rows = [*inputs["input_ids"][0].tolist(), *tokens], []
        for first, drafts in chains:
            cached = first - 1
            starts = {"sliding_attention": max(0, first - self.text.config.sliding_window)}
            states = {
                kind: tuple(each[:, :, starts.get(kind, 0) : cached] for each in pair)
                for kind, pair in seen["shared_kv_states"].items()
            }
            hidden = seen["hidden"][:, cached - 1 : cached]
            for token in [ids[cached], *drafts[:-1]]:
                embedding = self.text.embed_tokens(torch.tensor([[token]], device=hidden.device))
                out = self.assistant(
                    inputs_embeds=torch.cat([embedding, hidden], -1),
                    position_ids=torch.tensor([[cached]], device=hidden.device),
                    shared_kv_states=states,
                )
                hidden = out.last_hidden_state
                rows.append(out.logits[0, 0].float().cpu())
        return torch.stack(rows)
