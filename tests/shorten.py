"""An encoder of shorten-compressed SPHERE: Rice-coded first differences of 16-bit samples."""

import numpy as np

_BLOCK_SIZE, _RICE_PARAMETER = 256, 9
_DIFF1_COMMAND, _QUIT_COMMAND, _BLOCK_SIZE_COMMAND = 1, 4, 5
_BIG_ENDIAN_16 = 3


def encode_rice(value, n_low_bits):
    """Return the Rice code of `value` as a string of 0s and 1s."""
    return "0" * (value >> n_low_bits) + "1" + bin(value | 1 << 40)[43 - n_low_bits :]


def encode_ulong(value):
    """Return shorten's "ulong" code: a Rice parameter, then `value` coded with it."""
    return encode_rice(value.bit_length(), 2) + encode_rice(value, value.bit_length())


def encode_shorten_sphere(samples, version=2):
    pcm = np.rint(np.reshape(samples, (len(samples), -1)) * 32768).astype(int)
    differences = np.diff(pcm, axis=0, prepend=0)
    unsigned_residuals = np.where(differences < 0, -2 * differences - 1, 2 * differences)
    codes = list(map(encode_ulong, [_BIG_ENDIAN_16, pcm.shape[1], _BLOCK_SIZE, 0, 0, 0]))
    for block in np.split(
        unsigned_residuals, range(_BLOCK_SIZE, len(unsigned_residuals), _BLOCK_SIZE)
    ):
        if len(block) < _BLOCK_SIZE:
            codes += [encode_rice(_BLOCK_SIZE_COMMAND, 2), encode_ulong(len(block))]
        for channel in block.T.tolist():
            codes += [
                encode_rice(_DIFF1_COMMAND, 2),
                encode_rice(_RICE_PARAMETER, 3),
                *(encode_rice(value, _RICE_PARAMETER + 1) for value in channel),
            ]
    bitstream = "".join(codes) + encode_rice(_QUIT_COMMAND, 2)
    bitstream += "0" * (-len(bitstream) % 32)
    coding = f"pcm,embedded-shorten-v{version}.00"
    header = (
        f"NIST_1A\n   1024\nchannel_count -i {pcm.shape[1]}\nsample_count -i {len(pcm)}\n"
        "sample_rate -i 8000\nsample_n_bytes -i 2\nsample_byte_format -s2 10\n"
        f"sample_coding -s{len(coding)} {coding}\nend_head\n"
    )
    payload = b"ajkg" + bytes([version]) + int(bitstream, 2).to_bytes(len(bitstream) // 8)
    return header.encode().ljust(1024) + payload
