use std::fs;

use dimsight::frame::{Color, Format, Frame, Levels, ResizeMode, Size};
use tempfile::tempdir;

use crate::{
    CELSIUS_RANGE, THERMAL_RANGE, assert_error_contains, create_constant_frame, create_noise_frame,
    expected_third_image, fixture_path, max_abs_difference, read_fixture_image,
};

#[test]
fn color_conversion_matches_pillow() {
    let rgb = read_fixture_image("rgb.png");
    assert_eq!(rgb.to_color(Color::Gray), read_fixture_image("luma.png"));
    assert_eq!(read_fixture_image("palette.png"), read_fixture_image("palette-expected.png"));
    assert!(max_abs_difference(&read_fixture_image("alpha.png"), &read_fixture_image("alpha-expected.png")) <= 1.0);
    assert!(max_abs_difference(&read_fixture_image("cmyk.jpg"), &rgb) <= 4.0);
    assert!(max_abs_difference(&read_fixture_image("progressive.jpg"), &rgb) <= 4.0);
}

#[test]
fn read_preserves_16_bit_and_float_values() {
    let red = &read_fixture_image("rgb.png").values[..21 * 14];
    assert_eq!(read_fixture_image("u16.png").values, red.iter().map(|value| value * 3.0 + 7000.0).collect::<Vec<_>>());
    assert_eq!(read_fixture_image("f32.tif").values, red.iter().map(|value| value / 8.0 - 5.0).collect::<Vec<_>>());
}

#[test]
fn read_applies_every_exif_orientation() {
    for (orientation, expected) in (1..=8).zip(read_fixture_image("orientations-expected.png").values.chunks(6)) {
        let size = if orientation <= 4 { Size::new(3, 2) } else { Size::new(2, 3) };
        let expected = Frame { size, channels: 1, levels: Levels::U8, values: expected.into(), ..Frame::default() };
        assert!(max_abs_difference(&read_fixture_image(&format!("orientation-{orientation}.jpg")), &expected) <= 1.0);
    }
}

#[test]
fn lossless_formats_round_trip_despite_wrong_extension() {
    let directory = tempdir().unwrap();
    let misnamed = directory.path().join("misnamed.jpg");
    for (name, extensions) in
        [("rgb.png", "png TIF bmp webp ppm"), ("luma.png", "png tiff pgm"), ("u16.png", "png tif"), ("f32.tif", "tif")]
    {
        for extension in extensions.split(' ') {
            let path = directory.path().join("frame").with_extension(extension);
            read_fixture_image(name).write(&path).unwrap();
            fs::rename(path, &misnamed).unwrap();
            assert_eq!(Frame::read(&misnamed).unwrap(), read_fixture_image(name), "{name} as {extension}");
        }
    }
    assert_error_contains(read_fixture_image("u16.png").write(misnamed), "use .png or .tif");
}

#[test]
fn truncated_file_never_decodes_to_different_pixels() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("truncated");
    for name in ["progressive.jpg", "cmyk.jpg", "rgb.png", "f32.tif"] {
        let (bytes, complete) = (fs::read(fixture_path(name)).unwrap(), read_fixture_image(name));
        for length in (0..bytes.len()).step_by(7) {
            fs::write(&path, &bytes[..length]).unwrap();
            assert!(Frame::read(&path).ok().is_none_or(|frame| frame == complete), "{name} truncated to {length}");
        }
        fs::write(&path, [&bytes[..], b"trailing bytes"].concat()).unwrap();
        assert_eq!(Frame::read(&path).unwrap(), complete);
    }
}

#[test]
fn size_validation_rejects_empty_or_oversized_images() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("huge.pgm");
    fs::write(&path, "P5 30000 30000 255 x").unwrap();
    assert_error_contains(Frame::read(path), "120 million");
    assert_error_contains("0x4".parse::<Size>(), "out of range");
    assert_error_contains("32".parse::<Size>(), "WIDTHxHEIGHT");
    assert_eq!("32x24".parse::<Size>().unwrap(), Size::new(32, 24));
}

#[test]
fn sample_conversion_requires_known_scale() {
    let size = Size::new(2, 2);
    let convert = |target_levels, source_levels, value| {
        Format::new(size, Color::Gray, target_levels).convert_frame(create_constant_frame(
            size,
            3,
            source_levels,
            value,
        ))
    };
    assert_eq!(convert(Levels::U8, THERMAL_RANGE, 2570.0).unwrap(), create_constant_frame(size, 1, Levels::U8, 10.0));
    assert_eq!(
        convert(THERMAL_RANGE, CELSIUS_RANGE, 7500.0).unwrap(),
        create_constant_frame(size, 1, THERMAL_RANGE, 7500.0)
    );
    assert_eq!(
        convert(THERMAL_RANGE, THERMAL_RANGE, 9000.0).unwrap(),
        create_constant_frame(size, 1, THERMAL_RANGE, 9000.0)
    );
    assert_error_contains(convert(Levels::U8, THERMAL_RANGE, 7500.0), "is 16-bit where 8-bit");
    assert_error_contains(convert(THERMAL_RANGE, Levels::U8, 10.0), "is 8-bit where 16-bit");
    assert_error_contains(convert(THERMAL_RANGE, CELSIUS_RANGE, 21.5), "is float where 16-bit");
}

#[test]
fn invalid_floats_become_minimum_valid_sample() {
    let mut frame = create_constant_frame(Size::new(5, 1), 1, CELSIUS_RANGE, f32::NAN);
    assert_error_contains(frame.format().convert_frame(frame.clone()), "finite");
    frame.values = vec![f32::NAN, 20.0, f32::INFINITY, 30.0, f32::MIN];
    let directory = tempdir().unwrap();
    frame.write(directory.path().join("invalid.tif")).unwrap();
    assert_eq!(Frame::read(directory.path().join("invalid.tif")).unwrap().values, [20.0, 20.0, 20.0, 30.0, 20.0]);
}

#[test]
fn read_supports_palette_signed_and_32_bit_tiff() {
    assert_eq!(
        [read_fixture_image("palette.tif"), read_fixture_image("palette-big.tif")],
        [0, 1].map(|_| read_fixture_image("palette-expected.png"))
    );
    assert_eq!(read_fixture_image("i16.tif").values, expected_third_image(1, |value| value - 3.0));
    assert_eq!(read_fixture_image("u32.tif").values, expected_third_image(1, |value| value + 100_100.0));
    assert_eq!(read_fixture_image("i32-planes.tif").values, expected_third_image(3, |value| -100.0 - value));
}

#[test]
fn streaming_resize_equals_read_then_resize() {
    let (directory, size) = (tempdir().unwrap(), Size::new(131, 77));
    let mut paths = vec![fixture_path("progressive.jpg"), fixture_path("cmyk.jpg"), fixture_path("palette.tif")];
    let rgb = Frame { size, channels: 3, ..create_noise_frame(Size::new(size.width, 3 * size.height), 0) };
    for (name, frame) in [("rgb.png", &rgb), ("gray.jpg", &create_noise_frame(size, 1)), ("rgb.jpg", &rgb)] {
        paths.push(directory.path().join(name));
        frame.write(directory.path().join(name)).unwrap();
    }
    let jpeg = fs::read(directory.path().join("rgb.jpg")).unwrap();
    for orientation in 2..=8 {
        let exif =
            [b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0", &[orientation][..], &[0; 6]]
                .concat();
        paths.push(directory.path().join(format!("{orientation}.jpg")));
        fs::write(paths.last().unwrap(), [&jpeg[..2], &exif, &jpeg[2..]].concat()).unwrap();
    }
    assert_eq!(Frame::read(paths.last().unwrap()).unwrap().size, Size::new(77, 131));
    for (path, (width, height)) in
        paths.iter().flat_map(|path| [(9, 13), (1, 1), (131, 2), (5, 200)].map(|size| (path, size)))
    {
        let modes = [ResizeMode::Stretch, ResizeMode::Crop, ResizeMode::Pad];
        for (resize, color) in modes.into_iter().flat_map(|mode| [(mode, Color::Rgb), (mode, Color::Gray)]) {
            let format = Format { resize, ..Format::new(Size::new(width, height), color, Levels::U8) };
            let expected = format.convert_frame(Frame::read(path).unwrap()).unwrap();
            assert!(format.read_frame(path).unwrap() == expected, "{} as {format}", path.display());
        }
    }
}

#[test]
fn read_rejects_jpeg_too_short_for_declared_size() {
    let (directory, mut bytes) = (tempdir().unwrap(), fs::read(fixture_path("progressive.jpg")).unwrap());
    let header = bytes.windows(2).position(|marker| marker == [0xff, 0xc2]).unwrap();
    bytes[header + 5..][..4].copy_from_slice(&[9000u16.to_be_bytes(); 2].concat());
    fs::write(directory.path().join("oversized.jpg"), bytes).unwrap();
    assert_error_contains(Frame::read(directory.path().join("oversized.jpg")), "too short for the 9000x9000");
}
