import av
import numpy as np
import pytest
from PIL import Image

from trajprobe.probes import media
from trajprobe.probes.media import read_frames, read_image, read_timed, write_video

PICTURE = np.kron(np.array([[0, 255, 51], [102, 153, 204]], np.uint8), np.ones((16, 16), np.uint8))
FRAMES = np.random.default_rng(0).integers(256, size=(40, 32, 48, 3), dtype=np.uint8)


@pytest.mark.parametrize("form", ["L", "P", "RGBA", "16-bit", "rotated", "webp", "transparent"])
def test_an_image_reads_the_same_however_it_was_saved(form, tmp_path):
    path, image = tmp_path / "图 1.png", Image.fromarray(PICTURE)
    if form == "16-bit":
        Image.fromarray(PICTURE.astype(np.uint16) * 257).save(path)
    elif form == "rotated":
        exif = Image.Exif()
        exif[0x0112] = 6
        image.rotate(90, expand=True).save(path, exif=exif)
    elif form == "webp":
        image.save(path, "WEBP", lossless=True)
    elif form == "transparent":
        Image.fromarray(np.dstack([0 * PICTURE, 255 - PICTURE])).save(path)
    else:
        image.convert(form).save(path)
    assert np.array_equal(read_image(path), np.dstack([PICTURE] * 3))


def test_colours_survive_a_video(tmp_path):
    frames = np.broadcast_to(np.uint8([220, 30, 30]), (3, 720, 1280, 3))
    write_video(tmp_path / "a:b.mp4", map(np.ascontiguousarray, frames), 16)
    assert np.abs(np.array(list(read_frames(tmp_path / "a:b.mp4")), int) - frames).max() <= 3


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {}),
        ("a.mov", "libx264", {"movflags": "faststart"}),
        ("a.mkv", "libx264", {}),
        ("a.webm", "libvpx", {}),
    ],
)
def test_a_cut_off_video_is_an_error(name, codec, options, tmp_path):
    path = tmp_path / name
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate=8, width=48, height=32)
        for frame in [*(av.VideoFrame.from_ndarray(frame) for frame in FRAMES), None]:
            container.mux(stream.encode(frame))
    assert len(list(read_frames(path))) == 40
    content = path.read_bytes()
    for share in (0, 0.01, 0.3, 0.6, 0.85):
        path.write_bytes(content[: int(share * len(content))])
        with pytest.raises(ValueError, match=f"cannot read the video .*{name}"):
            list(read_frames(path))


def test_limits_refuse_before_decoding(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", FRAMES, 8)
    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    monkeypatch.setattr(media, "MAX_FRAMES", 39)
    with pytest.raises(ValueError, match="limit of 39 frames"):
        next(read_frames(tmp_path / "a.mp4"))
    monkeypatch.setattr(media, "MAX_PIXELS", 1000)
    with pytest.raises(ValueError, match="48x32 is over the limit"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize(("form", "space", "full"), [("yuv420p", 1, 1), ("yuv420p", 6, 2), ("yuv444p10le", 1, 2)])
def test_a_shrunk_frame_has_the_colours_of_the_full_one(tmp_path, form, space, full):
    with av.open(tmp_path / "clip.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=24, width=1000, height=562, pix_fmt=form)
        stream.codec_context.colorspace, stream.codec_context.color_range = space, full
        picture = np.full((562, 1000, 3), (200, 40, 90), np.uint8)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")), *stream.encode()])
    (frame,) = read_timed(tmp_path / "clip.mp4")
    assert frame.rgb(512).shape == (287, 512, 3)
    assert np.abs(frame.rgb(512).astype(int) - frame.rgb()[0, 0]).max() <= 3
