"""Encoded images and metadata for tests."""

import struct
from io import BytesIO

import numpy as np
import pillow_heif
from PIL import Image

from support.media import make_shadow_image

IPTC = b"\x1c\x02\x74\x00\x07Example"
VIDEO = b"\0\0\0\x18ftypisom\0\0\2\0isomiso2" + bytes(range(256)) * 8

pillow_heif.register_heif_opener()


def make_noise(channel_count=3, dtype=np.uint8, size=(23, 18)):
    shape = (size[1], size[0], channel_count)
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return pixels[..., 0] if channel_count == 1 else pixels


def encode_image(image_format, pixels=None, **options):
    buffer = BytesIO()
    Image.fromarray(make_shadow_image() if pixels is None else pixels).save(buffer, image_format, **options)
    return buffer.getvalue()


def save_image(path, mode="RGB", **options):
    """Write the synthetic shadow image in Pillow's `mode`, in the format that the extension of `path` names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_shadow_image()).convert(mode).save(path, **options)
    return path


def make_exif(orientation=1):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x010F: "A camera", 0x8769: {0x9003: "2020:01:02 03:04:05"}})
    exif[0x8825] = {1: "N", 2: (51.0, 30.0, 0.0)}
    return exif.tobytes()


def make_xmp(attributes="", children=""):
    return (
        '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:source="Zürich" {attributes}>{children}'
        '</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
    ).encode()


def make_photoshop_segment(resources):
    payload = b"Photoshop 3.0\0"
    for resource_id, data in resources.items():
        payload += struct.pack(">4sHHI", b"8BIM", resource_id, 0, len(data)) + data + bytes(len(data) % 2)
    return b"\xff\xed" + struct.pack(">H", len(payload) + 2) + payload


def write_file(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path
