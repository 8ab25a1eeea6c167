"""The video codecs that can be written, their containers, and their encoders' settings."""

from collections.abc import Mapping

import av

from unshade.errors import ConfigError

ENCODER_ALIASES = {
    "h264": "libx264",
    "x264": "libx264",
    "h265": "libx265",
    "x265": "libx265",
    "hevc": "libx265",
    "vp9": "libvpx-vp9",
    "av1": "libsvtav1",
    "prores": "prores_ks",
    "dnxhr": "dnxhd",
}
DEFAULTS: dict[str, dict[str, str]] = {
    "libx264": {"crf": "18", "preset": "veryfast"},
    "libx264rgb": {"crf": "18", "preset": "veryfast"},
    "libx265": {"crf": "18", "preset": "veryfast", "x265-params": "log-level=none"},
    "libvpx-vp9": {"crf": "20", "deadline": "good", "cpu-used": "5", "row-mt": "1"},
    "libsvtav1": {"crf": "22", "preset": "10"},
    "h264_nvenc": {"cq": "19", "preset": "p4"},
    "hevc_nvenc": {"cq": "19", "preset": "p4"},
    "prores_ks": {},
    "dnxhd": {},
    "ffv1": {"level": "3"},
    "rawvideo": {},
}
"""The supported encoders, each with visually lossless settings."""
X26X_PRESETS = "ultrafast superfast veryfast faster fast medium slow slower veryslow placebo"
X264_CHOICES = {
    "tune": "film animation grain stillimage psnr ssim fastdecode zerolatency",
    "profile": "baseline main high high10 high422 high444",
}
"""x264 reports an invalid value of these options on stderr, rather than through FFmpeg."""
PROFILES: dict[str, dict[str, tuple[str, tuple[str, ...]]]] = {
    "prores_ks": {
        "proxy": ("proxy", ("yuv422p10le",)),
        "lt": ("lt", ("yuv422p10le",)),
        "422": ("standard", ("yuv422p10le",)),
        "hq": ("hq", ("yuv422p10le",)),
        "4444": ("4444", ("yuv444p10le", "yuva444p10le")),
        "4444xq": ("4444xq", ("yuv444p10le", "yuva444p10le")),
    },
    "dnxhd": {
        "lb": ("dnxhr_lb", ("yuv422p",)),
        "sq": ("dnxhr_sq", ("yuv422p",)),
        "hq": ("dnxhr_hq", ("yuv422p",)),
        "hqx": ("dnxhr_hqx", ("yuv422p10le",)),
        "444": ("dnxhr_444", ("yuv444p10le",)),
    },
}
"""By encoder and by the value of `preset`: FFmpeg's name for the profile, and the pixel formats that it takes."""
PROFILE_ALIASES = {"standard": "422", "xq": "4444xq"}
CONTAINER_CODECS = {
    "mp4": ("h264", "hevc", "vp9", "av1", "ffv1"),
    "mov": ("h264", "hevc", "prores", "dnxhd"),
    "matroska": ("h264", "hevc", "vp9", "av1", "prores", "dnxhd", "ffv1"),
    "webm": ("vp9", "av1"),
    "avi": ("h264", "vp9", "av1", "ffv1"),
    "mpegts": ("h264", "hevc"),
    "mxf": ("dnxhd", "prores"),
    "nut": ("h264", "hevc", "vp9", "ffv1", "rawvideo"),
    "yuv4mpegpipe": ("rawvideo",),
}
"""The codecs that each muxer supports. The MPEG-TS muxer accepts any other, but stores it as unplayable data."""
DEFAULT_CODECS = CONTAINER_CODECS | {
    "mp4": ("h264", "hevc"),
    "mov": ("h264", "hevc", "prores"),
    "matroska": ("h264", "hevc", "vp9", "ffv1"),
    "nut": ("h264", "hevc", "ffv1"),
}
"""The codecs to choose from if no codec is requested, in order of preference."""
INTERMEDIATE_CODECS = {"prores": "prores", "dnxhd": "dnxhr", "ffv1": "ffv1"}
"""The codecs that an output keeps by default: FFmpeg's name for each, and its value of `codec`."""


def find_encoder_name(codec: str) -> str | None:
    """Return FFmpeg's name for the encoder that `codec` selects, or None if it is unsupported or unavailable."""
    name = ENCODER_ALIASES.get(codec.lower(), codec.lower())
    return name if name in DEFAULTS and name in av.codecs_available else None


def get_codec_name(encoder_name: str) -> str:
    """Return the name of the codec that the encoder called `encoder_name` writes, such as "h264"."""
    return av.Codec(encoder_name, "w").canonical_name


def find_profile(encoder_name: str, name: str | None) -> str | None:
    """Return the key in `PROFILES[encoder_name]` for `name`, which a user or a decoder gave, or None if none fits."""
    key = (name or "").lower().removeprefix("dnxhr").strip("_ ")
    key = PROFILE_ALIASES.get(key, key)
    return key if key in PROFILES.get(encoder_name, ()) else None


def find_intermediate_codec(source_codec: str | None, crf: float | None, preset: str | None) -> str | None:
    """Return the value of `codec` that keeps `source_codec`, if it is an intermediate that takes `crf` and `preset`."""
    codec = INTERMEDIATE_CODECS.get(source_codec or "")
    if not codec or crf is not None or (preset and not find_profile(ENCODER_ALIASES.get(codec, codec), preset)):
        return None
    return codec


def build_settings(name: str, codec: str, crf: float | None, preset: str | None) -> dict[str, str]:
    """Return FFmpeg's options for an encoder.

    Args:
        name: FFmpeg's name for the encoder.
        codec: the user's name for it, for error messages.
        crf: the constant rate factor, or None for the default.
        preset: the speed preset or the profile, or None for the default.

    Raises:
        ConfigError: the encoder does not accept `crf` or `preset`.
    """
    settings = dict(DEFAULTS[name])
    if crf is not None:
        key = "cq" if "cq" in settings else "crf"
        max_crf = 63 if name in ("libvpx-vp9", "libsvtav1") else 51
        if key not in settings:
            raise ConfigError(f"`crf` is not supported by {codec}")
        if not 0 <= crf <= max_crf:
            raise ConfigError(f"`crf` must be from 0 to {max_crf} for {codec}, got {crf:g}")
        settings[key] = f"{crf:g}"
    if crf == 0 and name.startswith("libx264"):
        settings["qp"] = settings.pop("crf")  # At 10 bits, CRF 0 is not lossless.
    if crf == 0 and name == "libx265":
        settings["x265-params"] += ":lossless=1"
    if crf == 0 and name == "libvpx-vp9":
        settings["lossless"] = "1"
    if preset is not None and name in PROFILES:
        if (profile := find_profile(name, preset)) is None:
            raise ConfigError(f"`preset={preset}`: for {codec}, choose from {', '.join(PROFILES[name])}")
        settings["profile"] = PROFILES[name][profile][0]
    elif preset is not None:
        if "preset" not in settings:
            raise ConfigError(f"`preset` is not supported by {codec}")
        if name.startswith("libx26") and preset not in X26X_PRESETS.split():
            raise ConfigError(f"`preset={preset}`: choose from {X26X_PRESETS.replace(' ', ', ')}")
        settings["preset"] = preset
    return settings


def merge_settings(settings: Mapping[str, str], options: Mapping[str, str]) -> dict[str, str]:
    """Return an encoder's `settings` with the user's `options`, which replace them but extend a list of parameters."""
    merged = dict(settings)
    if "b" in options:  # The encoders ignore a bit rate beside a constant quality.
        merged = {key: value for key, value in merged.items() if key not in ("crf", "cq")}
    for key, value in options.items():
        merged[key] = f"{merged[key]}:{value}" if key.endswith("-params") and key in merged else value
    return merged
