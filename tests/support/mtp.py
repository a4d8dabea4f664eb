"""A seeded MTP head for Qwen3.5 or GLM-OCR, and an oracle made of transformers' layers."""

import copy
import json
import shutil

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from tests.support.oracle import Oracle, ask
from tools.checkpoints import DEQUANTIZED

FILE = "mtp.safetensors"
NORMS = ("pre_fc_norm_embedding", "pre_fc_norm_hidden")
# GLM-OCR stores the head as one more layer. These are its names for Qwen's.
GLM_NAMES = {
    "mtp.fc.": "eh_proj.",
    "mtp.pre_fc_norm_embedding.": "enorm.",
    "mtp.pre_fc_norm_hidden.": "hnorm.",
    "mtp.norm.": "shared_head.norm.",
    "mtp.layers.0.": "",
}


def as_glm_stores_it(head, folder, layer):
    """The head's tensors. The oracle's own copy of the checkpoint keeps them under Qwen's names."""
    twin = shutil.copytree(folder, folder / DEQUANTIZED)
    save_file(head, twin / FILE)
    stored = {
        f"model.language_model.layers.{layer}.{glm}{name.removeprefix(qwen)}": value
        for name, value in head.items()
        for qwen, glm in GLM_NAMES.items()
        if name.startswith(qwen)
    }
    for unused in ("embed_tokens", "shared_head.head"):
        stored[f"model.language_model.layers.{layer}.{unused}.weight"] = torch.zeros(1)
    return stored


def with_mtp(source, folder, without=None):
    """A copy of a checkpoint of tools/families, which has at most the head's last norm."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    text = json.loads((folder / "config.json").read_text())["text_config"]
    channels = text["hidden_size"]
    last = f"model.language_model.layers.{text['num_hidden_layers'] - 1}."
    generator = torch.Generator().manual_seed(1)

    def shuffled(value):
        return value.flatten()[torch.randperm(value.numel(), generator=generator)].view_as(value)

    def normal(*shape, deviation):
        return (deviation * torch.randn(*shape, generator=generator)).bfloat16()

    head = {
        name.replace(last, "mtp.layers.0."): shuffled(value)
        for file in sorted(folder.glob("*.safetensors"))
        for name, value in load_file(file).items()
        if name.startswith(last)
    }
    head["mtp.fc.weight"] = normal(channels, 2 * channels, deviation=(2 * channels) ** -0.5)
    head |= {f"mtp.{name}.weight": normal(channels, deviation=0.3) for name in NORMS}
    head.pop(without, None)
    if "num_nextn_predict_layers" in text:
        head |= {
            f"mtp.{name}.weight": 1 + normal(channels, deviation=0.3) for name in ("norm", *NORMS)
        }
        head = as_glm_stores_it(head, folder, text["num_hidden_layers"])
    save_file(head, folder / FILE)
    index = folder / "model.safetensors.index.json"
    listed = json.loads(index.read_text())
    listed["weight_map"] |= dict.fromkeys(head, FILE)
    index.write_text(json.dumps(listed))
    return folder


class MtpOracle(Oracle):
    """Row i is fc([norm(embedding of token i + 1), norm(hidden state i)]), at position i."""

    def __init__(self, folder, dtype=torch.float32, device="cpu"):
        super().__init__(folder, dtype, device)
        self.text = self.model.model.language_model
        channels = self.text.config.hidden_size
        self.head = torch.nn.ModuleDict(
            {
                "fc": torch.nn.Linear(2 * channels, channels, bias=False, dtype=dtype),
                "layers": torch.nn.ModuleList([copy.deepcopy(self.text.layers[-1])]),
                **{name: copy.deepcopy(self.text.norm) for name in ("norm", *NORMS)},
            }
        )
        self.head.load_state_dict(
            {
                name.removeprefix("mtp."): value
                for file in folder.rglob("*.safetensors")
                for name, value in load_file(file).items()
                if name.startswith("mtp.")
            }
        )
        self.head.to(device)

    @torch.inference_mode()
    def draft_logits(self, conversation, tokens, chains):
        """Each chain is the index of its first draft, and its drafts. Gives the logits of each."""
        seen = {}
        hooks = [
            self.text.layers[0].register_forward_pre_hook(
                lambda _, args, kwargs: seen.update(kwargs, embeddings=args[0]), with_kwargs=True
            ),
            self.text.norm.register_forward_hook(lambda *io: seen.update(hidden=io[2])),
        ]
        self.logprobs(self.inputs(conversation), tokens)
        for hook in hooks:
            hook.remove()

        head, rows = self.head, []
        for first, drafts in chains:
            embeddings, hidden = seen["embeddings"][:, 1:first], seen["hidden"][:, : first - 1]
            for draft in drafts:
                normed = [head.pre_fc_norm_embedding(embeddings), head.pre_fc_norm_hidden(hidden)]
                rope = [part[:, : hidden.shape[1]] for part in seen["position_embeddings"]]
                out = head.layers[0](head.fc(torch.cat(normed, -1)), position_embeddings=rope)
                state = head.norm(out)[:, -1:]
                rows.append(self.model.lm_head(state)[0, 0].float().cpu())
                embeddings = torch.cat(
                    [embeddings, self.text.embed_tokens.weight[None, [draft]]], 1
                )
                hidden = torch.cat([hidden, state], 1)
        return torch.stack(rows)


def ask_and_record(server, record, vocabulary, conversation, **fields):
    """The answer, its chains of drafts, and their logits, from fault_probe's RECORD_LOGITS file."""
    record.write_bytes(b"")
    answer = ask(server, conversation, **fields)
    head = [(name, "i4") for name in ("index", "top", "token")]
    rows = np.fromfile(record, [*head, ("logits", "f4", vocabulary)])
    drafts = rows["top"] < 0  # Only the model's own rows report logprobs.
    chains = []
    for i in np.flatnonzero(drafts):
        if not drafts[i - 1]:
            chains.append((int(rows["index"][i]), []))
        chains[-1][1].append(int(rows["token"][i]))
    return answer, chains, torch.from_numpy(rows["logits"][drafts].copy())
