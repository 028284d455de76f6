//! COLMAP's sparse models, in text and binary format.

use std::collections::HashMap;

use nalgebra::{Quaternion, UnitQuaternion, Vector3};

use super::entry::{CameraEntry, ImageUnits, ParseResult, describe_unsupported_model};
use super::text::{Line, decode_text, parse_lines, parse_number};
use crate::carve::camera::{Camera, Distortion, LensProjection, Pixel};
use crate::frame::Size;

/// The name and parameters of each model, indexed by its ID in binary files. The parameter names are those of
/// `Distortion`'s coefficients, which differ from COLMAP's.
const CAMERA_MODELS: [(&str, &str); 18] = [
    ("SIMPLE_PINHOLE", "f cx cy"),
    ("PINHOLE", "f fy cx cy"),
    ("SIMPLE_RADIAL", "f cx cy k1"),
    ("RADIAL", "f cx cy k1 k2"),
    ("OPENCV", "f fy cx cy k1 k2 p1 p2"),
    ("OPENCV_FISHEYE", "f fy cx cy k1 k2 k3 k4"),
    ("FULL_OPENCV", "f fy cx cy k1 k2 p1 p2 k3 d1 d2 d3"),
    ("FOV", "f fy cx cy omega"),
    ("SIMPLE_RADIAL_FISHEYE", "f cx cy k1"),
    ("RADIAL_FISHEYE", "f cx cy k1 k2"),
    ("THIN_PRISM_FISHEYE", "f fy cx cy k1 k2 p1 p2 k3 k4 s1 s3"),
    (FISHEYE624, "f fy cx cy k1 k2 k3 k4 k5 k6 p2 p1 s1 s2 s3 s4"),
    ("SIMPLE_DIVISION", "f cx cy k"),
    ("DIVISION", "f fy cx cy k"),
    ("SIMPLE_FISHEYE", "f cx cy"),
    ("FISHEYE", "f fy cx cy"),
    ("EUCM", "f fy cx cy alpha beta"),
    (EQUIRECTANGULAR, "w h"),
];
const FISHEYE624: &str = "RAD_TAN_THIN_PRISM_FISHEYE";
const EQUIRECTANGULAR: &str = "EQUIRECTANGULAR";

struct Intrinsics {
    size: Size,
    focal_length: Pixel,
    principal_point: Pixel,
    distortion: Distortion,
}

type IntrinsicsById = HashMap<u32, Intrinsics>;

impl Intrinsics {
    fn new((model, names): (&str, &str), [width, height]: [usize; 2], values: &[f64]) -> ParseResult<Self> {
        if model == EQUIRECTANGULAR {
            return Err(describe_unsupported_model(model));
        }
        let parameter_count = names.split(' ').count();
        if values.len() != parameter_count || !values.iter().all(|value| value.is_finite()) {
            return Err(format!(
                "{model} requires {parameter_count} finite parameters, found {values:?}; export the model again"
            ));
        }
        let find_parameter =
            |requested| names.split(' ').zip(values).find(|(name, _)| *name == requested).map(|(_, &value)| value);
        let get_parameter = |requested| find_parameter(requested).unwrap_or_default();
        let projection = match model {
            "FOV" => LensProjection::FieldOfView(get_parameter("omega")),
            "SIMPLE_DIVISION" | "DIVISION" => LensProjection::Division(get_parameter("k")),
            "EUCM" => LensProjection::Unified { alpha: get_parameter("alpha"), beta: get_parameter("beta") },
            _ if model.ends_with("FISHEYE") => LensProjection::Fisheye,
            _ => LensProjection::None,
        };
        Ok(Self {
            size: Size::new(width, height).validate().map_err(|error| error.to_string())?,
            focal_length: Pixel::new(get_parameter("f"), find_parameter("fy").unwrap_or(get_parameter("f"))),
            principal_point: Pixel::new(get_parameter("cx"), get_parameter("cy")),
            distortion: Distortion {
                projection,
                radial: ["k1", "k2", "k3", "k4", "k5", "k6"].map(get_parameter),
                radial_denominator: ["d1", "d2", "d3"].map(get_parameter),
                tangential: ["p1", "p2"].map(get_parameter),
                thin_prism: ["s1", "s2", "s3", "s4"].map(get_parameter),
                is_sequential: model == FISHEYE624,
            },
        })
    }
}

/// `pose` is a quaternion, scalar first, and a translation.
fn build_entry(
    name: String,
    pose: &[f64],
    camera_id: u32,
    intrinsics_by_id: &IntrinsicsById,
) -> ParseResult<CameraEntry> {
    let intrinsics = intrinsics_by_id
        .get(&camera_id)
        .ok_or_else(|| format!("{name}: CAMERA_ID {camera_id} is not defined; export the model again"))?;
    let rotation = UnitQuaternion::from_quaternion(Quaternion::new(pose[0], pose[1], pose[2], pose[3]));
    let mut matrix = rotation.to_rotation_matrix().into_inner().insert_column(3, 0.0);
    matrix.set_column(3, &Vector3::from_row_slice(&pose[4..7]));
    let camera = Camera::new(matrix, intrinsics.focal_length, intrinsics.principal_point, intrinsics.distortion);
    let camera = camera.map_err(|message| format!("{name}: {message}"))?;
    Ok(CameraEntry {
        photo: Some(name),
        mask: None,
        crop_radius: None,
        camera,
        units: ImageUnits::PixelsOf(intrinsics.size),
    })
}

pub(super) fn parse_text(cameras: &[u8], images: &[u8]) -> ParseResult<Vec<CameraEntry>> {
    let is_record = |line: &Line| parse_number(&line.tokens[0]).is_some();
    let intrinsics_by_id: ParseResult<IntrinsicsById> =
        parse_lines(&decode_text(cameras)).filter(is_record).map(|line| parse_text_intrinsics(&line)).collect();
    let intrinsics_by_id = intrinsics_by_id.map_err(|message| format!("cameras.txt: {message}"))?;
    // Each image's line is followed by a line of points, three numbers each, which editors may drop if it is empty.
    let is_points = |line: &Line| {
        line.tokens.len().is_multiple_of(3) && parse_number(&line.tokens[line.tokens.len() - 1]).is_some()
    };
    let text = decode_text(images);
    let images = parse_lines(&text).filter(|line| is_record(line) && !is_points(line));
    images
        .map(|line| parse_text_image(&line, &intrinsics_by_id).map_err(|message| format!("images.txt: {message}")))
        .collect()
}

fn parse_text_intrinsics(line: &Line) -> ParseResult<(u32, Intrinsics)> {
    let [id, model, _, _, ..] = &line.tokens[..] else {
        return Err(line.format_error("expected CAMERA_ID, MODEL, WIDTH, HEIGHT and parameters; correct the line"));
    };
    let known_model = CAMERA_MODELS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(model));
    let (model, values) = (
        known_model.ok_or_else(|| line.format_error(describe_unsupported_model(model)))?,
        line.parse_numbers(&line.tokens[2..])?,
    );
    let intrinsics = Intrinsics::new(model, [values[0] as usize, values[1] as usize], &values[2..]);
    Ok((parse_number(id).unwrap_or_default() as u32, intrinsics.map_err(|message| line.format_error(message))?))
}

fn parse_text_image(line: &Line, intrinsics_by_id: &IntrinsicsById) -> ParseResult<CameraEntry> {
    if line.tokens.len() < 10 {
        return Err(
            line.format_error("expected IMAGE_ID, QW, QX, QY, QZ, TX, TY, TZ, CAMERA_ID and NAME; correct the line")
        );
    }
    let values = line.parse_numbers(&line.tokens[1..9])?;
    build_entry(line.tokens[9..].join(" "), &values, values[7] as u32, intrinsics_by_id)
        .map_err(|message| line.format_error(message))
}

pub(super) fn parse_binary(cameras: &[u8], images: &[u8]) -> ParseResult<Vec<CameraEntry>> {
    let intrinsics_by_id = ByteReader(cameras)
        .read_records(parse_binary_intrinsics)
        .map_err(|message| format!("cameras.bin: {message}"))?;
    ByteReader(images)
        .read_records(|reader| parse_binary_image(reader, &intrinsics_by_id))
        .map_err(|message| format!("images.bin: {message}"))
}

fn parse_binary_intrinsics(reader: &mut ByteReader) -> ParseResult<(u32, Intrinsics)> {
    let (id, model) = (reader.read_u32()?, reader.read_u32()?);
    let model = *CAMERA_MODELS.get(model as usize).ok_or_else(|| describe_unsupported_model(model))?;
    let dimensions = [reader.read_count()?, reader.read_count()?];
    Ok((id, Intrinsics::new(model, dimensions, &reader.read_f64s(model.1.split(' ').count())?)?))
}

fn parse_binary_image(reader: &mut ByteReader, intrinsics_by_id: &IntrinsicsById) -> ParseResult<CameraEntry> {
    const POINT_BYTES: usize = 24;
    let (_id, pose, camera_id) = (reader.read_u32()?, reader.read_f64s(7)?, reader.read_u32()?);
    let name = String::from_utf8_lossy(reader.read_bytes(reader.0.iter().take_while(|&&byte| byte != 0).count())?)
        .into_owned();
    reader.read_bytes(1)?;
    let point_count = reader.read_count()?;
    reader.read_bytes(point_count.saturating_mul(POINT_BYTES))?;
    build_entry(name, &pose, camera_id, intrinsics_by_id)
}

/// The unread bytes of a little-endian file.
struct ByteReader<'a>(&'a [u8]);

impl<'a> ByteReader<'a> {
    fn read_bytes(&mut self, length: usize) -> ParseResult<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| "the file is truncated; copy it again".into())
    }

    fn read_array<const N: usize>(&mut self) -> ParseResult<[u8; N]> {
        self.read_bytes(N).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }

    fn read_u32(&mut self) -> ParseResult<u32> {
        self.read_array().map(u32::from_le_bytes)
    }

    fn read_count(&mut self) -> ParseResult<usize> {
        self.read_array().map(|bytes| u64::from_le_bytes(bytes).try_into().unwrap_or(usize::MAX))
    }

    fn read_f64s(&mut self, count: usize) -> ParseResult<Vec<f64>> {
        (0..count).map(|_| self.read_array().map(f64::from_le_bytes)).collect()
    }

    /// Reads a record count, followed by that number of records.
    fn read_records<T, Collection: FromIterator<T>>(
        mut self,
        read_record: impl Fn(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Collection> {
        (0..self.read_count()?).map(|_| read_record(&mut self)).collect()
    }
}
