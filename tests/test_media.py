import io
import os
import struct
from fractions import Fraction
from itertools import product

import av
import cv2
import numpy as np
import pytest
from damaged_videos import FORMS, harmed, pixels, save
from PIL import Image, ImageCms

from trajprobe.probes import media
from trajprobe.probes.media import read_frames, read_image, read_timed, write_video

PICTURE = np.kron(np.array([[0, 255, 51], [102, 153, 204]], np.uint8), np.ones((16, 16), np.uint8))
COLOURS = np.dstack([PICTURE, PICTURE[::-1], PICTURE[:, ::-1]])
FRAMES = np.random.default_rng(0).integers(256, size=(24, 32, 48, 3), dtype=np.uint8)
QUICK_FORMS = [form for form in FORMS if not form.startswith("av1")]


def write(path, frames, codec="libx264", times=None, prepare=lambda stream: None, audio=False, **fields):
    """`times` are in milliseconds, and `fields` are the encoder's."""
    with av.open(path, "w") as container:
        sound = container.add_stream("libopus", rate=48000, layout="mono") if audio else None
        stream = container.add_stream(codec, rate=8, options={"crf": "4"} if codec.startswith("lib") else {})
        size = {"height": frames[0].shape[0], "width": frames[0].shape[1], "time_base": Fraction(1, 1000)}
        for name, value in (size | fields).items():
            setattr(stream.codec_context, name, value)
        prepare(stream)
        tags = {f"dst_{name}": fields[name] for name in ("colorspace", "color_range") if name in fields}
        for number, picture in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame = frame.reformat(format=fields.get("pix_fmt", "yuv420p"), **tags)
            frame.pts, frame.time_base = times[number] if times else 125 * number, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if sound:  # it outlasts the picture
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 96000), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 48000, 0
            container.mux([*sound.encode(silence), *sound.encode()])
    return path


def assert_shows(path, count=1):
    """Away from the edges between colours, which every codec blurs."""
    frames = np.array(list(read_frames(path)), int)
    assert frames.shape == (count, *COLOURS.shape)
    assert np.abs(frames - COLOURS)[:, 8::16, 8::16].max() <= 5


@pytest.mark.parametrize("form", ["L", "LA", "P", "RGBA", "16-bit", "16-bit RGB", "CMYK", "webp", "transparent"])
def test_an_image_reads_the_same_however_it_was_saved(form, tmp_path):
    path, image = tmp_path / "图 1.PNG", Image.fromarray(PICTURE)
    if form == "16-bit":
        Image.fromarray(PICTURE.astype(np.uint16) * 257).save(path)
    elif form == "16-bit RGB":
        path.write_bytes(cv2.imencode(".png", np.dstack([PICTURE] * 3).astype(np.uint16) * 257)[1])
    elif form == "CMYK":
        image.convert(form).save(path, "JPEG", quality=100)
    elif form == "webp":
        image.save(path, "WEBP", lossless=True)
    elif form == "transparent":
        Image.fromarray(np.dstack([0 * PICTURE, 255 - PICTURE])).save(path)
    else:
        image.convert(form).save(path)
    assert np.array_equal(read_image(path), np.dstack([PICTURE] * 3))


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "I;16"])
def test_a_colour_that_is_marked_transparent_is_white(mode, tmp_path):
    stored = np.where(PICTURE == 255, 7, PICTURE)
    image = Image.fromarray(stored.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(stored).convert(mode)
    image.save(tmp_path / "a.png", transparency=image.getpixel((20, 0)))
    assert np.array_equal(read_image(tmp_path / "a.png"), np.dstack([PICTURE] * 3))


@pytest.mark.parametrize("suffix", ["png", "webp"])
@pytest.mark.parametrize(("tag", "stored"), [(2, COLOURS[:, ::-1]), (3, COLOURS[::-1, ::-1]), (6, np.rot90(COLOURS))])
def test_exif_turns_an_image_upright(suffix, tag, stored, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = tag
    Image.fromarray(stored).save(tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    assert np.array_equal(read_image(tmp_path / f"a.{suffix}"), COLOURS)


def test_inks_look_as_their_profile_says(tmp_path):
    """By this profile every ink prints as middle grey, which is L* 50."""
    ramp = bytes(range(256))
    table = b"mft1" + struct.pack(">4x3Bx9i", 4, 3, 2, *np.eye(3, dtype=int).ravel() << 16)
    table += 4 * ramp + bytes([255, 128, 128]) + 15 * bytes([128, 128, 128]) + 3 * ramp
    head = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 2 << 24, b"prtrCMYKLab ", b"acsp")
    profile = head + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg", icc_profile=profile)
    assert np.ptp(read_image(tmp_path / "a.jpg")) <= 2
    left_over = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg", icc_profile=left_over)
    assert tuple(read_image(tmp_path / "a.jpg")[0, 0]) == (0, 255, 255)


def test_images_that_would_be_misread_are_refused(tmp_path):
    first, *others = map(Image.fromarray, FRAMES[:3])
    first.save(tmp_path / "a.webp", save_all=True, append_images=others)
    with pytest.raises(ValueError, match=r"a\.webp: it is an animation"):
        read_image(tmp_path / "a.webp")
    first.save(tmp_path / "camera.jpg", "MPO", save_all=True, append_images=others)
    assert read_image(tmp_path / "camera.jpg").shape == FRAMES[0].shape
    for kind in (np.float32, np.int32):
        Image.fromarray(PICTURE.astype(kind)).save(tmp_path / "a.tif")
        with pytest.raises(ValueError, match="32 bits"):
            read_image(tmp_path / "a.tif")


@pytest.mark.parametrize(("kind", "harm"), [*product(["PNG", "JPEG", "WEBP"], ["cut"]), ("PNG", "bit")])
def test_a_damaged_image_is_an_error(kind, harm, tmp_path):
    Image.fromarray(FRAMES[0]).save(file := io.BytesIO(), kind)
    for seed in range(20):
        (tmp_path / "a.png").write_bytes(harmed(file.getvalue(), harm, np.random.default_rng(seed)))
        with pytest.raises(ValueError, match=r"cannot read the image .*a\.png"):
            read_image(tmp_path / "a.png")


def test_colours_survive_a_video(tmp_path):
    frames = np.broadcast_to(np.uint8([220, 30, 30]), (3, 720, 1280, 3))
    write_video(tmp_path / "a:b.mp4", map(np.ascontiguousarray, frames), 16)
    assert np.abs(np.array(list(read_frames(tmp_path / "a:b.mp4")), int) - frames).max() <= 3


@pytest.mark.parametrize(
    ("name", "codec", "how"),
    [
        ("709.mp4", "libx264", {"colorspace": 1}),
        ("full range.MP4", "libx264", {"color_range": 2}),
        ("full range.webm", "libvpx-vp9", {"color_range": 2, "colorspace": 1}),
        ("10 bits.mkv", "libx264", {"pix_fmt": "yuv420p10le", "color_range": 2}),
        ("透明.mov", "prores_ks", {"pix_fmt": "yuva444p10le"}),
        ("sound.mp4", "libx264", {"audio": True}),
        ("sound.webm", "libvpx", {"audio": True}),
        ("opencv.avi", "mpeg4", {}),
    ],
)
def test_a_video_reads_the_same_however_it_was_saved(name, codec, how, tmp_path):
    for count in (1, 5):
        assert_shows(write(tmp_path / name, [COLOURS] * count, codec, **how), count)


@pytest.mark.parametrize(("degrees", "mirrored"), list(product([0, 90, 180, 270], [False, True])))
def test_a_video_is_turned_as_players_turn_it(degrees, mirrored, tmp_path):
    stored = np.rot90(COLOURS[:, ::-1] if mirrored else COLOURS, -degrees // 90)
    assert_shows(write(tmp_path / "a.mov", [stored], prepare=lambda one: one.set_display_rotation(degrees, mirrored)))


def test_odd_sizes_are_kept_and_wide_pixels_are_stretched(tmp_path):
    assert next(read_frames(write(tmp_path / "a.webm", [COLOURS[:31, :47]], "libvpx-vp9"))).shape == (31, 47, 3)
    assert_shows(write(tmp_path / "a.mp4", [COLOURS[:, ::2]], sample_aspect_ratio=Fraction(2)))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.webm", "libvpx")])
def test_frames_keep_uneven_times(name, codec, tmp_path):
    path = write(tmp_path / name, FRAMES[:5], codec, times=[7000, 7040, 7050, 9000, 9500])
    assert [frame.time for frame in read_timed(path)] == pytest.approx([0, 0.04, 0.05, 2, 2.5])


def test_a_video_that_was_trimmed_by_its_edit_list_ends_there(tmp_path):
    content = bytearray(save(tmp_path / "a.mov", FRAMES, "libx264", {"g": "4"}).read_bytes())
    place = content.index(b"elst") + 12
    content[place : place + 4] = (int.from_bytes(content[place : place + 4]) // 3).to_bytes(4)
    (tmp_path / "b.mov").write_bytes(content)
    assert pixels(tmp_path / "b.mov") == pixels(tmp_path / "a.mov")[:8]


def test_hdr_is_refused(tmp_path):
    with pytest.raises(ValueError, match="it is HDR"):
        next(read_frames(write(tmp_path / "a.mp4", [COLOURS], color_trc=16, pix_fmt="yuv420p10le")))


@pytest.mark.parametrize("form", QUICK_FORMS)
def test_a_damaged_video_is_an_error_that_names_it(form, tmp_path):
    """297 files in all. The few that are read were harmed outside their frames, as in an index for seeking."""
    frames = FRAMES.repeat(3, axis=1).repeat(3, axis=2)  # x265's encoder aborts on smaller ones
    path = save(tmp_path / form, frames, *FORMS[form])
    content, sound = path.read_bytes(), pixels(path)
    assert len(sound) == len(FRAMES)
    for seed, harm in enumerate(["empty", *8 * ["cut", "cut", "zeros", "hole"]]):
        path.write_bytes(harmed(content, harm, np.random.default_rng(seed)))
        assert pixels(path) in ([None, sound] if harm == "zeros" else [None]), (seed, harm)


@pytest.mark.parametrize("harm", ["garbage", "header", "bit"])
def test_checksums_let_no_damage_through(harm, tmp_path):
    path = save(tmp_path / "a.mkv", FRAMES, "libvpx")
    content, sound = path.read_bytes(), pixels(path)
    for seed in range(20):
        path.write_bytes(harmed(content, harm, np.random.default_rng(seed)))
        assert pixels(path) in (None, sound), seed


def test_most_garbage_within_a_vp9_frame_is_noticed(tmp_path):
    path = save(tmp_path / "a.webm", FRAMES[:4], *FORMS["vp9.webm"])
    content, refused = path.read_bytes(), 0
    with av.open(path) as container:
        first = next(container.demux())
    for seed in range(30):
        rng = np.random.default_rng(seed)
        place = first.pos + rng.integers(40, first.size // 2)
        path.write_bytes(content[:place] + rng.bytes(16) + content[place + 16 :])
        refused += pixels(path) is None
    assert refused > 15


def test_a_webm_with_a_lost_frame_or_an_unfinished_end_is_an_error(tmp_path):
    path = save(tmp_path / "a.webm", FRAMES, "libvpx")
    content = path.read_bytes()
    with av.open(path) as container:
        last = [packet.pos for packet in container.demux() if packet.size][-1]
    path.write_bytes(content[:last] + b"\x99" + content[last + 1 :])  # its track's number
    with pytest.raises(ValueError, match="frames cannot be found"):
        next(read_frames(path))
    with av.open(file := io.BytesIO(), "w", "webm", options={"cluster_time_limit": "1"}) as container:
        stream = container.add_stream("libvpx", rate=8, width=48, height=32)
        for frame in FRAMES:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        path.write_bytes(file.getvalue())
    with pytest.raises(ValueError, match="never finished"):
        next(read_frames(path))


def test_a_file_that_is_cut_between_two_pieces_is_known_by_its_stated_duration(tmp_path):
    flags = {"movflags": "dash+frag_keyframe+global_sidx"}
    mp4 = save(tmp_path / "a.mp4", FRAMES, "libx264", {"g": "8"}, flags).read_bytes()
    webm = bytearray(save(tmp_path / "a.webm", FRAMES, "libvpx", {"g": "8"}).read_bytes())
    length = webm.index(b"\x18\x53\x80\x67") + 4
    webm[length : length + 8] = b"\x01" + 7 * b"\xff"  # unknown, as when it is written to a pipe
    for name, content, mark, before in (("a.mp4", mp4, b"moof", 4), ("a.webm", webm, b"\x1f\x43\xb6\x75", 0)):
        cut = content.index(mark, len(content) // 2) - before
        (tmp_path / name).write_bytes(content)
        assert len(pixels(tmp_path / name)) == len(FRAMES)
        (tmp_path / name).write_bytes(content[:cut])
        with pytest.raises(ValueError, match="it is cut off"):
            next(read_frames(tmp_path / name))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [("MAX_FRAMES", 23, "limit of 23 frames"), ("MAX_PIXELS", 1000, "48x32 is over"), ("MAX_FILE_BYTES", 99, "GB")],
)
def test_limits_refuse_before_decoding(name, limit, value, words, tmp_path, monkeypatch):
    write(tmp_path / name, FRAMES)
    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    monkeypatch.setattr(media, limit, value)
    monkeypatch.delattr(media, "_decode")
    with pytest.raises(ValueError, match=words):
        next(read_frames(tmp_path / name))
    if limit != "MAX_FRAMES":
        with pytest.raises(ValueError, match=words):
            read_image(tmp_path / "a.png")


def test_a_few_frames_that_span_hours_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"lasts 7,200\.0 s, over the limit of 600 s"):
        next(read_frames(write(tmp_path / "a.mkv", FRAMES[:3], times=[0, 100, 7_200_000])))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.mp4")
    with pytest.raises(ValueError, match="not a file"):
        next(read_frames(tmp_path / "a.mp4"))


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
