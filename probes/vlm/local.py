"""The back end that runs a model in this process, through transformers."""

import io
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import torch
import transformers
from PIL import Image

from trajprobe.models.weights import is_small
from trajprobe.probes.schema import describe
from trajprobe.probes.verdicts import Backend
from trajprobe.probes.vlm.pictures import IMAGE_SIDE
from trajprobe.probes.vlm.transport import Message, RawReply, Rejected


class Local:
    """Decoding is held to the reply's JSON schema, which small models do not follow unaided."""

    def __init__(self, backend: Backend, folder: Path) -> None:
        transformers.utils.logging.disable_progress_bar()
        small = is_small(folder, "*.safetensors")  # then a CPU runs it in float32, which is faster there
        gpu = torch.cuda.is_available()
        self._backend, self._processor = backend, transformers.AutoProcessor.from_pretrained(folder)
        self._model = transformers.AutoModelForImageTextToText.from_pretrained(
            folder,
            dtype="float32" if small and not gpu else "auto",
            device_map="auto" if gpu else None,
            use_safetensors=True,
        )
        self._tiles = getattr(self._processor.image_processor, "do_image_splitting", False)
        tokenizer, ends = self._processor.tokenizer, self._model.generation_config.eos_token_id
        self._ends = sorted({*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None})
        size = self._model.config.get_text_config().vocab_size
        self._vocabulary = llguidance.hf.from_tokenizer(tokenizer, size, self._ends)

    def close(self) -> None:
        del self._model

    def send(self, message: Message) -> RawReply:
        backend, content = self._backend, [_part(part) for part in message.content]
        chat = [{"role": "system", "content": [_part(message.system)]}, {"role": "user", "content": content}]
        # A reply held to the schema from its first token has no room for a thinking block.
        thinking = {"enable_thinking": False} if "enable_thinking" in str(self._processor.chat_template) else {}
        sampling = (
            {"do_sample": True, "temperature": backend.temperature} if backend.temperature else {"do_sample": False}
        )
        if self._tiles:  # enlarging a frame to cut it up would cost 17 times the tokens; only a big sheet gains
            sides = [side for part in content if "image" in part for side in part["image"].size]
            self._processor.image_processor.do_image_splitting = max(sides, default=0) > IMAGE_SIDE
        try:
            inputs = self._processor.apply_chat_template(
                chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt", **thinking
            ).to(self._model.device, self._model.dtype)
            length = inputs["input_ids"].shape[1]
            room = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
            if room and length >= room:
                raise ValueError(f"the question has {length} tokens and the model takes {room}; try --sheets")
            torch.manual_seed(message.seed)
            tokens = self._model.generate(
                **inputs,
                **sampling,
                max_new_tokens=backend.max_tokens,
                eos_token_id=self._ends,
                logits_processor=[_Grammar(self._vocabulary, message.schema(), length)],
            )[0, length:].tolist()
        except Exception as error:  # out of memory, or a template that takes no images
            raise Rejected(f"{backend.model} failed: {describe(error)}") from error
        return RawReply(
            text=self._processor.decode(tokens, skip_special_tokens=True),
            finish="stop" if tokens[-1] in self._ends else "length",
            tokens_in=length,
            tokens_out=len(tokens),
        )


class _Grammar:
    """A logits processor that allows only tokens with which the text can still fit the schema."""

    def __init__(self, vocabulary: llguidance.LLTokenizer, schema: dict[str, Any], prompt_length: int) -> None:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, {"whitespace_pattern": r"[ \n]{1,12}"})
        self._matcher, self._seen = llguidance.LLMatcher(vocabulary, grammar, log_level=0), prompt_length

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self._matcher.consume_tokens(tokens[0, self._seen :].tolist())
        self._seen = tokens.shape[1]
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        if self._matcher.is_error():
            raise ValueError(self._matcher.get_error())
        return scores.masked_fill(allowed[: scores.shape[1]].to(scores.device) == 0, -torch.inf)


def _part(part: str | bytes) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "image": Image.open(io.BytesIO(part))}
