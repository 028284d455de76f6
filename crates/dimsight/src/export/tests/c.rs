//! Compiles and runs the generated C, on the host and on an emulated Cortex-M4.

use std::fs;
use std::path::Path;

use dimsight_nn::layout::transpose;
use rayon::prelude::*;

use super::cases::{self, ExportCase, create_test_frame};
use super::process::run_program;
use crate::export::c::CProgram;
use crate::frame::{Color, Format, Frame, SampleType, Size};
use crate::random;

const WARNING_FLAGS: &str = "-Wall -Wextra -pedantic -Wshadow -Wconversion -Werror";
const CORTEX_M4_FLAGS: &str = "-mcpu=cortex-m4 -mthumb -std=c99";
const MAX_RESIZED_PIXELS: usize = 8000;

/// Cases for the downscaler, cropping, every tile width, several filter blocks, tiled linear layers and `tiny` with padding.
const KERNEL_CASES: [[&str; 4]; 9] = [
    ["8x8 rgb:8 16", "crop detect", "conv:45:3,relu,conv:47:3:2,relu,globalavg", ""],
    ["9x7 rgb:8", "crop", "conv:40:3,relu,globalavg", "44x20"],
    ["9x7 none:16 16", "crop center", "conv:4:3,relu,globalavg", ""],
    ["10x7 rgb:8", "", "conv:43:3,hardswish,conv:9:5:2,relu,conv:45:1,dense:11,relu", "400x9"],
    ["7x6 rgb:8", "", "conv:12:3,relu,conv:13:3,maxpool:3:1,globalavg", "35x20"],
    ["11x6 gray:8", "3", "conv:33:2,relu,conv:61:3:2,relu,globalmax", ""],
    ["9x8 gray:8 16", "", "conv:10:3,relu,conv:90:3:1:2,depthwise:3:2,globalmax", "22x8"],
    ["23x17 rgb:8", "", "tiny", ""],
    ["24x18 gray:8", "5", "conv:8:2:2,hardswish,avgpool:3", ""],
];

/// Input frames as C source, and the harness's expected output for them.
#[derive(Default)]
struct HarnessFrames {
    arrays: String,
    frames: String,
    expected: String,
}

impl HarnessFrames {
    /// Returns a pointer expression and a stride. The last row has no padding, so the sanitizer detects any read
    /// after the last pixel, and the array is constant, so a write to it faults.
    fn add_array(&mut self, bytes: &[u8], height: usize, padding: usize, misalignment: usize) -> (String, usize) {
        let (name, row_bytes) = (format!("bytes{}", self.arrays.len()), bytes.len() / height);
        let padded =
            [vec![0; misalignment], bytes.chunks(row_bytes).collect::<Vec<_>>().join(&vec![0xa5; padding][..])]
                .concat();
        let values: Vec<_> = padded.iter().map(u8::to_string).collect();
        self.arrays +=
            &format!("static const uint8_t __attribute__((aligned(4))) {name}[] = {{{}}};\n", values.join(","));
        (format!("(const void *)({name} + {misalignment})"), if padding == 0 { 0 } else { row_bytes + padding })
    }

    fn add_frame(&mut self, case: &ExportCase, pixel_format: &str, size: Size, padding: usize) {
        let (model_format, rng) = (case.format(), &mut random::stream(self.frames.len() as u64, &[]));
        let color = if pixel_format.starts_with("GRAY") { Color::Gray } else { Color::Rgb };
        let (mut fields, mut frame) = (format!(".width = {}, .height = {}", size.width, size.height), Frame::default());
        if model_format.color != Color::None {
            let mut image = create_test_frame(rng, Format { size, color, depth: None, ..model_format });
            let bytes = match pixel_format.strip_prefix("YUV422_") {
                Some(order) => reinterpret_as_yuv422(&mut image, order, model_format.color),
                None => encode_pixels(&mut image, pixel_format),
            };
            let (pixels, stride) = self.add_array(&bytes, size.height, padding, 1);
            fields += &format!(", .pixels = {pixels}, .format = MODEL_{pixel_format}, .stride = {stride}");
            frame = image;
        }
        if let Some(levels) = model_format.depth {
            let mut depth = create_test_frame(rng, Format { size, color: Color::None, levels, ..model_format });
            frame = frame.with_depth(Some(depth.clone()));
            if padding > 0 && model_format.color != Color::None {
                depth = depth.resize(Size::new(3 * size.width, 5 * size.height));
                fields += &format!(", .depth_width = {}, .depth_height = {}", depth.size.width, depth.size.height);
            }
            let invalid_values =
                if levels.sample == SampleType::F32 { [0.0, f32::NAN, -1.0, f32::INFINITY] } else { [0.0; 4] };
            depth
                .values
                .iter_mut()
                .filter(|value| **value == 0.0)
                .zip(invalid_values.iter().cycle())
                .for_each(|(value, invalid_value)| *value = *invalid_value);
            let (values, stride) = self.add_array(&encode_pixels(&mut depth, ""), depth.size.height, 4 * padding, 0);
            fields += &format!(", .depth = {values}, .depth_stride = {stride}");
        }
        let prediction = case.int8.classify(frame).unwrap();
        let logits: String = prediction.logits.iter().map(|logit| format!("{logit} ")).collect();
        let flag = u8::from(prediction.out_of_distribution);
        self.add_expected_output(
            &fields,
            &format!("0 {} {} {flag} {logits}", prediction.label, prediction.probability),
        );
    }

    fn add_expected_output(&mut self, fields: &str, line: &str) {
        self.frames += &format!("{{{fields}}},\n");
        self.expected += &format!("{line}\n").repeat(2);
    }

    fn from_case(case: &ExportCase) -> Self {
        let (model_format, mut harness) = (case.format(), Self::default());
        let formats: &[_] = match model_format.levels.sample {
            SampleType::U8 => &["RGB888", "GRAY8", "BGR888", "RGB565_LE", "RGB565_BE", "YUV422_YUYV", "YUV422_UYVY"],
            SampleType::U16 => &["RGB16", "GRAY16"],
            SampleType::F32 => &["RGB_FLOAT", "GRAY_FLOAT"],
        };
        let size @ Size { width, height } = case.input_size.unwrap_or(model_format.size);
        let is_valid = |name: &str, size: Size| !name.starts_with("YUV") || size.width.is_multiple_of(2);
        for (name, padding) in formats.iter().zip(0..).filter(|(name, _)| is_valid(name, size)) {
            harness.add_frame(case, name, size, padding);
        }
        if case.input_size.is_none() {
            harness.add_frame(case, formats[0], Size::new(width.div_ceil(2), height), 3);
            harness.add_frame(case, formats[1], Size::new(5 * width / 2, 3 * height + 1), 0);
            // These widths are below and above the downscaler's limits on the ratio, the chunk and the phase count.
            for (name, width) in formats.iter().rev().zip([2 * width, 6 * width, width + 1, 5 * width + 1]) {
                let size = Size::new(width, height + 3);
                if size.pixel_count() < MAX_RESIZED_PIXELS && is_valid(name, size) {
                    harness.add_frame(case, name, size, 1);
                }
            }
        }
        let depth = if model_format.depth.is_some() { ", .depth = (const void *)bytes0" } else { "" };
        let size_fields = format!(".width = {width}, .height = {height}");
        harness.add_expected_output(&size_fields, "1 ");
        if model_format.color != Color::None {
            harness.add_expected_output(&format!("{size_fields}, .pixels = bytes0{depth}"), "2 ");
            harness.add_expected_output(&format!(".width = {width}, .pixels = bytes0, .format = 1{depth}"), "3 ");
            harness.add_expected_output(
                &format!("{size_fields}, .pixels = bytes0, .format = 2, .stride = 1{depth}"),
                "4 ",
            );
        }
        if model_format.color != Color::None && model_format.levels.sample == SampleType::U8 {
            let fields = format!(".width = {}, .height = {height}, .pixels = bytes0{depth}", width | 1);
            harness.add_expected_output(&format!("{fields}, .format = MODEL_YUV422_UYVY"), "3 ");
        }
        if model_format.color == Color::Rgb {
            let rgb_stride = 3 * width * model_format.levels.sample.byte_width();
            harness.add_expected_output(
                &format!("{size_fields}, .pixels = bytes0, .format = 1, .stride = {rgb_stride}{depth}"),
                "2 ",
            );
        }
        harness.expected += &(case.model.description.classes.concat() + "\n");
        harness
    }
}

/// Returns `frame` in `pixel_format`. RGB565 is lossy, so `frame` is updated to the values that the bytes represent.
fn encode_pixels(frame: &mut Frame, pixel_format: &str) -> Vec<u8> {
    let values = transpose(&frame.values, frame.channels, 1);
    if pixel_format.starts_with("RGB565") {
        for (plane, bits) in frame.planes_mut().zip([5, 6, 5]) {
            plane.iter_mut().for_each(|value| *value = f32::from(*value as u8 & !(255 >> bits) | *value as u8 >> bits));
        }
        let pack_pixel = |rgb: &[f32]| (rgb[0] as u16 >> 3) << 11 | (rgb[1] as u16 >> 2) << 5 | rgb[2] as u16 >> 3;
        let to_bytes = if pixel_format.ends_with("LE") { u16::to_le_bytes } else { u16::to_be_bytes };
        return values.chunks(3).map(pack_pixel).flat_map(to_bytes).collect();
    }
    match frame.levels.sample {
        SampleType::U8 if pixel_format == "BGR888" => {
            values.chunks(3).flat_map(|rgb| [2, 1, 0].map(|channel| rgb[channel] as u8)).collect()
        }
        SampleType::U8 => values.iter().map(|&value| value as u8).collect(),
        SampleType::U16 => values.iter().flat_map(|&value| (value as u16).to_le_bytes()).collect(),
        SampleType::F32 => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
    }
}

/// Returns the planes of `frame` as Y, U and V bytes in `order`, and replaces `frame` by the image that they represent.
fn reinterpret_as_yuv422(frame: &mut Frame, order: &str, color: Color) -> Vec<u8> {
    let (mut bytes, mut rgb) = (Vec::new(), Vec::new());
    for pair in transpose(&frame.values, 3, 1).chunks(6) {
        let [y0, u, v, y1] = [0, 1, 2, 3].map(|index| pair[index] as u8);
        bytes.extend(if order == "YUYV" { [y0, u, y1, v] } else { [u, y0, v, y1] });
        // JPEG's coefficients, with 16 fraction bits. A gray model takes the luma alone.
        let [rv, gu, gv, bu] =
            [1.402, 0.344_14, 0.714_14, 1.772].map(|factor: f64| (factor * 65536.0).round() / 65536.0);
        let [u, v] = [u, v].map(|chroma| if color == Color::Gray { 0.0 } else { f64::from(chroma) - 128.0 });
        for y in [y0, y1].map(f64::from) {
            rgb.extend([y + rv * v, y - gu * u - gv * v, y + bu * u].map(|value| f32::from((value + 0.5) as u8)));
        }
    }
    frame.values = transpose(&rgb, frame.size.pixel_count(), 1);
    bytes
}

/// Writes the export and the harness. Returns the program, and the expected output before the stack size.
fn write_harness(case: &ExportCase, directory: &Path) -> (CProgram, String) {
    let (program, [header, source]) = case.render_c(case.input_size, "model");
    let HarnessFrames { arrays, frames, expected } = HarnessFrames::from_case(case);
    let frames = format!("{arrays}static const model_frame frames[] = {{\n{frames}}};\n");
    let files = [("model.h", &header[..]), ("model.c", &source), ("frames.h", &frames)];
    for (name, text) in
        files.into_iter().chain([("harness.c", include_str!("harness.c")), ("board.ld", include_str!("board.ld"))])
    {
        fs::write(directory.join(name), text).unwrap();
    }
    (program, expected)
}

/// Runs `check` on the listed cases and on `random_count` random ones.
fn for_each_case(random_count: u64, check: impl Fn(&ExportCase, &Path, &CProgram, &str) + Sync) {
    cases::build_all_cases()
        .chain(cases::build_backbone_cases())
        .chain(KERNEL_CASES.into_iter().zip(0..).map(|(parts, seed)| cases::build_case(parts, seed)))
        .chain((0..random_count).map(cases::build_random_case))
        .collect::<Vec<_>>()
        .par_iter()
        .with_max_len(1)
        .for_each(|case| {
            let directory = tempfile::tempdir().unwrap();
            let (program, expected) = write_harness(case, directory.path());
            check(case, directory.path(), &program, &expected);
        });
}

/// Returns the harness's predictions, and the peak size of the stack. Linking fails if the export calls a library.
fn run_on_cortex_m4(directory: &Path, options: &str) -> (String, usize) {
    run_program(directory, "arm-none-eabi-gcc", &format!("{WARNING_FLAGS} {CORTEX_M4_FLAGS} {options} -c model.c"));
    let link_options = format!("{CORTEX_M4_FLAGS} -nostdlib -T board.ld -e main harness.c model.o -o harness");
    run_program(directory, "arm-none-eabi-gcc", &link_options);
    let qemu =
        "300 qemu-system-arm -M mps2-an386 -display none -monitor none -serial none -semihosting -kernel harness";
    let output = run_program(directory, "timeout", qemu);
    let (predictions, stack) = output.trim_end().rsplit_once('\n').unwrap();
    (format!("{predictions}\n"), stack.parse().unwrap())
}

#[test]
#[ignore = "needs gcc and g++"]
fn c_export_matches_int8_under_sanitizers() {
    for_each_case(0, |case, directory, _, expected| {
        run_program(directory, "g++", &format!("{WARNING_FLAGS} -O1 -c model.c"));
        run_program(directory, "gcc", &format!("{WARNING_FLAGS} -std=c99 -O2 -c model.c"));
        assert_eq!(
            run_program(directory, "nm", "--undefined-only model.o").replace("U __stack_chk_fail", "").trim(),
            ""
        );
        run_program(
            directory,
            "gcc",
            "-fsanitize=address,undefined -fno-sanitize-recover=all model.c harness.c -o harness",
        );
        assert_eq!(
            run_program(directory, directory.join("harness").to_str().unwrap(), ""),
            format!("{expected}0 "),
            "{}",
            case.name
        );
    });
}

#[test]
#[ignore = "needs gcc-arm-none-eabi and qemu-system-arm"]
fn c_export_matches_int8_with_other_options_on_cortex_m4() {
    for_each_case(0, |case, directory, _, expected| {
        for options in ["-O0", "-O2", "-Os -DMODEL_PORTABLE"] {
            assert_eq!(run_on_cortex_m4(directory, options).0, expected, "{} with {options}", case.name);
        }
    });
}

#[test]
#[ignore = "needs gcc-arm-none-eabi and qemu-system-arm"]
fn c_export_matches_int8_within_footprint_on_cortex_m4() {
    let random_count = std::env::var("MIXED_CASES").map_or(16, |count| count.parse().unwrap());
    for_each_case(random_count, |case, directory, CProgram { footprint, .. }, expected| {
        let (predictions, stack) = run_on_cortex_m4(directory, "-Os");
        assert_eq!(predictions, expected, "{}", case.name);

        let sizes = run_program(directory, "arm-none-eabi-size", "-A model.o");
        let measure_section = |name: &str| -> usize {
            let rows = sizes.lines().filter(|line| line.starts_with(name));
            rows.map(|line| line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()).sum()
        };
        let (code, constants) = (measure_section(".text"), measure_section(".rodata"));
        let (flash, ram) = (code + constants, footprint.scratch_bytes + stack);
        let report =
            format!("{}: code {code}, constants {constants}, stack {stack}; estimated {footprint:?}", case.name);
        println!("{report}");
        assert_eq!(measure_section(".data") + measure_section(".bss"), 0, "{report}");
        // The compiler aligns each table.
        assert!(constants.abs_diff(footprint.constant_bytes) < 16, "{report}");
        assert!(flash <= footprint.flash_bytes && footprint.flash_bytes < flash + 900, "{report}");
        assert!(ram <= footprint.ram_bytes && footprint.ram_bytes < ram + 128, "{report}");
        if case.name.starts_with("96x96") && case.name.ends_with("tiny; ") {
            assert!(footprint.flash_bytes < 4000 && footprint.ram_bytes < 2000, "{report}");
        }
    });
}
