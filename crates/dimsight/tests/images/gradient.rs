use dimsight::frame::{Color, Format, Frame, Levels, SampleType, Size};
use dimsight::gradient::{Coding, DEPTH_THRESHOLD_DIVISOR, Encoded, Quantizer};
use dimsight::random::{self, Rng};
use rand::RngExt as _;

use crate::{assert_error_contains, fixture_path, read_fixture_image};

const QUANTIZERS: [Quantizer; 4] = [Quantizer::Full, Quantizer::THREE, Quantizer::FIVE, Quantizer::Five([1, 509])];

/// Creates a gray, RGB or depth frame of 8 or 16 bits, anywhere from constant to pure noise.
fn create_random_frame(rng: &mut Rng) -> Frame {
    let sample_length =
        |rng: &mut Rng| if rng.random_ratio(1, 3) { rng.random_range(1..4) } else { rng.random_range(1..40) };
    let (size, kind) = (Size::new(sample_length(rng), sample_length(rng)), rng.random_range(0..3));
    let (sample, max_value) = if rng.random() { (SampleType::U8, 255) } else { (SampleType::U16, 65535) };
    let (channels, roughness, mut value) =
        (if kind == 1 { 3 } else { 1 }, max_value >> rng.random_range(0..10), max_value / 2);
    let values: Vec<_> = (0..channels * size.pixel_count())
        .map(|_| {
            value = i32::clamp(value + rng.random_range(-roughness..=roughness), 0, max_value);
            if kind == 2 && rng.random_ratio(1, 4) { 0.0 } else { value as f32 }
        })
        .collect();
    let frame =
        Frame { size, channels, levels: Levels::from_values(sample, values.clone()), values, ..Frame::default() };
    if kind == 2 { frame.into_depth().unwrap() } else { frame }
}

fn encode_file(frame: &Frame, quantizer: Quantizer) -> Vec<u8> {
    Encoded::new(frame, Coding { quantizer, anchors: true }).unwrap().into_bytes()
}

/// Computes the levels from their documented definition, pixel by pixel, in integer arithmetic.
fn compute_reference_levels(frame: &Frame, quantizer: Quantizer) -> Vec<f32> {
    let (width, height, is_depth) = (frame.size.width as i64, frame.size.height as i64, frame.depth.is_some());
    let compute_level = |plane: &[f32], x: i64, y: i64| {
        let center = plane[(y * width + x) as usize] as i64;
        let get_neighbor = |x: i64, y: i64| {
            let value = ((0..width).contains(&x) && (0..height).contains(&y)).then(|| plane[(y * width + x) as usize]);
            value.map(|value| value as i64).filter(|&value| !is_depth || (value != 0 && center != 0)).unwrap_or(center)
        };
        let gradient =
            get_neighbor(x + 1, y) - get_neighbor(x - 1, y) + get_neighbor(x, y + 1) - get_neighbor(x, y - 1);
        let (divisor, scale) =
            if is_depth { (DEPTH_THRESHOLD_DIVISOR.into(), center) } else { (255, frame.levels.span() as i64) };
        let exceeded = quantizer.thresholds().iter().filter(|&&t| gradient.abs() * divisor > i64::from(t) * scale);
        (if quantizer == Quantizer::Full { gradient } else { gradient.signum() * exceeded.count() as i64 }) as f32
    };
    frame
        .planes()
        .flat_map(|plane| (0..width * height).map(move |index| compute_level(plane, index % width, index / width)))
        .collect()
}

#[test]
fn full_precision_round_trips_bit_for_bit() {
    for seed in 0..1000 {
        let frame = create_random_frame(&mut random::stream(seed, &[]));
        assert_eq!(
            Encoded::from_bytes(&encode_file(&frame, Quantizer::Full)).unwrap().exact(),
            Some(frame),
            "seed {seed}"
        );
    }
}

#[test]
fn levels_match_reference_definition() {
    for seed in 0..300 {
        let frame = create_random_frame(&mut random::stream(seed, &[1]));
        for quantizer in QUANTIZERS {
            let (expected, encoded) = (
                compute_reference_levels(&frame, quantizer),
                Encoded::from_bytes(&encode_file(&frame, quantizer)).unwrap(),
            );
            assert_eq!(quantizer.apply(&frame).values, expected, "seed {seed}, {quantizer}");
            assert_eq!(encoded.to_level_frame().values, expected, "seed {seed}, {quantizer}");
            assert_eq!(encoded, Encoded::new(&frame, Coding { quantizer, anchors: true }).unwrap());
        }
    }
}

#[test]
fn multi_band_images_round_trip() {
    let textured = read_fixture_image("u16.png").resize(Size::new(1100, 1000)).into_depth().unwrap();
    let flat = Format::new(Size::new(30_000, 50), Color::Gray, Levels::U8).frame(vec![7.0; 1_500_000]);
    let spikes = (0..600_000).map(|index| if index % 997 == 0 { 65_535.0 } else { (index * 7 % 11) as f32 }).collect();
    let spiky = Format::new(Size::new(600, 1000), Color::Gray, Levels::from_values(SampleType::U16, [0.0, 65_535.0]))
        .frame(spikes);
    assert_eq!([&textured, &flat, &spiky].map(|frame| encode_file(frame, Quantizer::Full)[4]), [1, 1, 2]);
    for frame in [textured, flat, spiky] {
        assert!(Encoded::from_bytes(&encode_file(&frame, Quantizer::Full)).unwrap().exact() == Some(frame.clone()));
        let decoded = Encoded::from_bytes(&encode_file(&frame, Quantizer::FIVE)).unwrap();
        assert!(decoded == Encoded::new(&frame, Coding { quantizer: Quantizer::FIVE, anchors: true }).unwrap());
    }
}

#[test]
fn invalid_depth_pixels_affect_neither_levels_nor_block_means() {
    let mut values = vec![3000.0; 24 * 16];
    (0..9).for_each(|y| values[y * 24..][..12].fill(0.0));
    let depth = Format::new(Size::new(24, 16), Color::Gray, Levels::from_values(SampleType::U16, [])).frame(values);
    let depth = depth.into_depth().unwrap();
    let encoded = Encoded::new(&depth, Coding::default()).unwrap();
    assert_eq!(encoded.compute_level_fractions(), [0.0, 1.0, 0.0]);
    assert_eq!(encoded.interpolate_block_means(), Some(depth));
}

#[test]
fn from_bytes_rejects_truncated_or_modified_file() {
    let bytes = encode_file(&read_fixture_image("rgb.png"), Quantizer::FIVE);
    for offset in 0..bytes.len() {
        assert_error_contains(Encoded::from_bytes(&bytes[..offset]), "gradient file");
        let mut altered = bytes.clone();
        altered[offset] ^= 1 << (offset % 8);
        assert!(Encoded::from_bytes(&altered).is_err(), "byte {offset}");
    }
}

#[test]
fn from_bytes_rejects_invalid_header_with_valid_checksum() {
    let decode_patched = |offset: usize, patch: &[u8]| {
        let mut bytes = encode_file(&read_fixture_image("luma.png"), Quantizer::THREE);
        bytes[offset..][..patch.len()].copy_from_slice(patch);
        bytes.truncate(bytes.len() - 4);
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        Encoded::from_bytes(&[bytes, crc.sum().to_le_bytes().into()].concat())
    };
    assert_error_contains(decode_patched(4, &[3]), "upgrade dimsight");
    assert_error_contains(decode_patched(4, &[2]), "header is invalid");
    assert_error_contains(decode_patched(8, &[255; 4]), "65535x65535 is out of range");
    assert_error_contains(decode_patched(8, &[0, 39, 0, 39]), "do not match a 9984x9984 image");
    assert_error_contains(decode_patched(10, &[200]), "does not match its header");
}

#[test]
fn read_supports_format_versions_1_and_2() {
    let (rgb, depth) = (read_fixture_image("rgb.png"), read_fixture_image("u16.png").into_depth().unwrap());
    let read_v1_file = |name: &str| Encoded::read(fixture_path(&format!("v1/{name}.dsg"))).unwrap();
    assert_eq!(read_v1_file("rgb-full").exact(), Some(rgb.clone()));
    assert_eq!(Encoded::read(fixture_path("v2/rgb-full.dsg")).unwrap().exact(), Some(rgb.clone()));
    assert_eq!(read_v1_file("rgb-3").to_level_frame().values, compute_reference_levels(&rgb, Quantizer::Three([20])));
    assert_eq!(
        read_v1_file("depth-5").to_level_frame().values,
        compute_reference_levels(&depth, Quantizer::Five([1, 4]))
    );
}
