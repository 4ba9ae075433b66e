"""A pydicom plugin for 12-bit JPEG, lossless JPEG and JPEG-LS. pydicom's usual one is under the GPL."""

import imagecodecs
from pydicom import pixels, uid
from pydicom.pixels.decoders.base import DecodeRunner

DECODER_DEPENDENCIES = dict.fromkeys([*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes], ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(encoded)
    else:
        # The same colour space on both sides leaves the samples as stored. pydicom converts them by the file's tags.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(encoded, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    return values.astype(f"<u{runner.bits_allocated // 8}").tobytes()


def register() -> None:
    """As the last choice. Decoders round lossy JPEG differently, and cached replies belong to exact pixels."""
    for syntax in DECODER_DEPENDENCIES:
        decoder = pixels.get_decoder(syntax)
        if "mccot" not in decoder.available_plugins:
            decoder.add_plugin("mccot", (__name__, "decode_frame"))
