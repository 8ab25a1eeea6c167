"""Run jobs, and the segments of long videos, on a Ray cluster whose nodes share their storage."""
