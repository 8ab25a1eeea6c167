"""Remove the XMP properties that are no longer valid for a corrected image."""

import re
from typing import Any

STALE_NAMESPACES = re.compile(
    r"https?://ns\.(adobe\.com/(hdr-gain-map|xmp/note|xap/1\.0/g/img)|apple\.com/(HDRGainMap|pixeldatainfo|depthData)"
    r"|google\.com/photos/(dd|1\.0/(container|depthmap|image|audio|focus)))/"
)
"""They describe gain maps, depth maps, appended files, extended XMP and thumbnails."""
STALE_PROPERTIES = re.compile(r"MotionPhoto\w*|MicroVideo\w*|Thumbnails|Orientation")


def remove_stale_xmp(xmp: bytes, losses: list[str]) -> bytes | None:
    """Remove the orientation, thumbnails, and every reference to another part of the file.

    Args:
        xmp: a packet.
        losses: receives a name if the packet needs a change but cannot be parsed.

    Returns:
        The packet, which is `xmp` itself if nothing was stale, or None if it cannot be parsed.
    """
    text = xmp.decode(errors="replace")
    if not (STALE_NAMESPACES.search(text) or STALE_PROPERTIES.search(text)):
        return xmp
    from xml.dom import minidom  # Unlike ElementTree, it keeps the prefixes and the packet's wrapper.
    from xml.parsers.expat import ExpatError

    try:
        document = minidom.parseString(text.strip("\0 \t\r\n"))
    except ExpatError:
        losses.append("damaged XMP")
        return None
    for element in list(document.getElementsByTagName("*")):
        if _is_stale(element) and element.parentNode:
            element.parentNode.removeChild(element)
        for attribute in list(element.attributes.values()):
            if _is_stale(attribute):
                element.removeAttributeNode(attribute)
    return "".join(node.toxml() for node in document.childNodes).encode()


def _is_stale(node: Any) -> bool:
    if node.prefix == "xmlns":
        return bool(STALE_NAMESPACES.match(node.value))
    return bool(STALE_NAMESPACES.match(node.namespaceURI or "") or STALE_PROPERTIES.fullmatch(node.localName))
