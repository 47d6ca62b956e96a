"""Audio files to ids, through a transformers codec or any object with ``encode(path)``."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from torch_i1.base.wording import first_line
from torch_i1.config.values import import_object
from torch_i1.errors import ConfigError
from torch_i1.text.tokenize import from_pretrained, import_transformers
from torch_i1.tools.audit.ids import Unusable, written_ids


@dataclass
class AudioEncoder:
    """Turns audio files into ids. Its fields are the keys of a configuration's ``audio_encoder`` section.

    The model is loaded when the first file needs it, and that is tried only once. Any failure, of loading or of
    encoding, is raised as ``Unusable``, so the entries that have stored tokens are still checked.
    """

    path: str | None = None
    object: Any = None
    trust_remote_code: bool = False
    device: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._encode: Callable[[Path], Any] | None = None
        self._failure: str | None = None

    def encode(self, audio: Path) -> Any:
        if self._encode is None and self._failure is None:
            try:
                self._encode = self._load()
            except Exception as error:  # the user's code, or a repository's, runs here
                self._failure = first_line(error) if isinstance(error, ConfigError) else _describe("load", error)
        if self._encode is None:
            raise Unusable(f"it has no stored tokens, and cannot be encoded. {self._failure}")
        import torch

        try:
            with torch.no_grad():
                ids = self._encode(audio)
        except Unusable:
            raise
        except Exception as error:
            raise Unusable(_describe("encode it", error)) from None
        return (written_ids(ids) or ids or []) if isinstance(ids, str) else ids

    def _load(self) -> Callable[[Path], Any]:
        model = self._model()
        if not callable(getattr(model, "encode", None)):
            raise ConfigError(f"The audio encoder, a {type(model).__name__}, has no encode method.")
        if callable(getattr(model, "eval", None)):
            model.eval()
        if self.device is not None:
            model.to(self.device)
        if _takes_waveforms(model):
            return lambda audio: _run_codec(model, audio, self.options)
        return lambda audio: model.encode(str(audio), **self.options)

    def _model(self) -> Any:
        if self.object is not None:
            found = self.object
            if isinstance(found, str):
                found = import_object(found, "audio_encoder.object")
            return found() if inspect.isclass(found) or (callable(found) and not hasattr(found, "encode")) else found
        if self.path is None:
            raise ConfigError("Set audio_encoder.path, or audio_encoder.object=module:attribute.")
        transformers = import_transformers("Encoding audio", "audio")
        # transformers would draw its progress bar into logs too.
        logging = transformers.utils.logging
        had_bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            return from_pretrained(transformers.AutoModel, self.path, "encoder", self.trust_remote_code)
        except ConfigError as error:
            raise ConfigError(f"{error} Or name one: audio_encoder.object=module:attribute.") from None
        finally:
            if had_bars:
                logging.enable_progress_bar()


def _describe(action: str, error: Exception) -> str:
    return f"The encoder failed to {action}: {type(error).__name__}: {first_line(error)}"


def _takes_waveforms(model: Any) -> bool:
    if not hasattr(getattr(model, "config", None), "sampling_rate"):
        return False
    return "input_values" in inspect.signature(model.encode).parameters


def _run_codec(model: Any, audio: Path, options: Mapping[str, Any]) -> Any:
    """The codes, as (codebooks, frames)."""
    import torch

    config = model.config
    waveform = torch.from_numpy(read_audio(audio, config.sampling_rate, getattr(config, "audio_channels", 1)))
    if config.model_type == "dac":
        # DAC leaves this to its feature extractor, and would drop the last, partial frame.
        waveform = torch.nn.functional.pad(waveform, (0, -waveform.shape[-1] % config.hop_length))
    output = model.encode(waveform[None].to(model.device, model.dtype), **options)
    codes = output.audio_codes
    if codes.ndim < 4:
        return codes[0]
    # EnCodec gives (chunks, batch, codebooks, frames), with the last chunk padded.
    joined = torch.cat(list(codes[:, 0]), dim=-1)
    return joined[:, : joined.shape[-1] - (getattr(output, "last_frame_pad_length", 0) or 0)]


def read_audio(path: Path, rate: int, channels: int) -> "np.ndarray[Any, Any]":
    """float32 (channels, samples) at ``rate``."""
    try:
        import soundfile
        from scipy.signal import resample_poly
    except ImportError as error:
        raise Unusable(f"reading audio needs {error.name}; run: pip install 'torch_i1[audio]'") from None
    try:
        with open(path, "rb") as file:
            samples, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise Unusable(f"the audio is damaged, or of an unsupported type ({error.error_string})") from None
    if not samples.size:
        raise Unusable("the audio is empty")
    if not np.isfinite(samples).all():
        raise Unusable("the audio holds NaN or infinite samples")
    if samples.shape[1] != channels:
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    if own_rate != rate:
        common = math.gcd(rate, own_rate)
        samples = resample_poly(samples, rate // common, own_rate // common, axis=0)
    return np.ascontiguousarray(samples.T, np.float32)
