"""SMPTE timecode arithmetic."""

import re
from fractions import Fraction

TIMECODE = re.compile(r"(\d\d):(\d\d):(\d\d)([:;.])(\d{2,3})")
MINUTES_PER_DAY = 24 * 60


def shift_timecode(timecode: str, frame_count: int, rate: Fraction) -> str:
    """Advance a timecode.

    Args:
        timecode: HH:MM:SS:FF, with `;` or `.` before the frames for drop-frame counting.
        frame_count: the number of frames to add.
        rate: the frames per second.

    Returns:
        The later timecode, which wraps at 24 hours, or `timecode` itself if it has another form.
    """
    if not (match := TIMECODE.fullmatch(timecode)):
        return timecode
    hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
    nominal_rate = max(1, round(rate))
    # Drop-frame counting skips this many labels at the start of every minute but each tenth.
    dropped = 0 if match[4] == ":" else nominal_rate // 30 * 2
    frames_per_minute = 60 * nominal_rate - dropped
    minutes += 60 * hours
    index = (60 * minutes + seconds) * nominal_rate + frames - dropped * (minutes - minutes // 10) + frame_count
    tens, remainder = divmod(index, 10 * frames_per_minute + dropped)
    label = index + dropped * (9 * tens + max(0, remainder - dropped) // frames_per_minute)
    seconds, frames = divmod(label, nominal_rate)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes % MINUTES_PER_DAY, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{match[4]}{frames:02}"
