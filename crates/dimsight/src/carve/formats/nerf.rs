//! NeRF's `transforms.json`, as the original code, instant-ngp and nerfstudio write it.

use nalgebra::{Matrix4, Vector3};
use serde_json::Value;

use super::entry::{CameraEntry, ImageUnits, ParseResult, describe_unsupported_model};
use super::text::{decode_text, parse_number};
use crate::carve::camera::{Camera, Distortion, LensProjection, Pixel};
use crate::frame::Size;

/// The order of `distortion_params`. Each name is also a separate key.
const OPENCV_COEFFICIENTS: &[&str] = &["k1", "k2", "k3", "k4", "p1", "p2"];
const FISHEYE624_COEFFICIENTS: &[&str] = &["k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2", "s1", "s2", "s3", "s4"];
/// Keys that change the projection. They must be absent, zero or false, unless the model has them as coefficients.
const UNSUPPORTED_KEYS: &str = "k5 k6 s1 s2 s3 s4 sx1 sy1 b1 b2 sk_x sk_y ftheta_p0 ftheta_p1 latlong equirectangular \
    orthographic rolling_shutter";

pub(super) fn parse(bytes: &[u8]) -> ParseResult<Vec<CameraEntry>> {
    let file: Value = serde_json::from_str(&decode_text(bytes))
        .map_err(|cause| format!("invalid JSON ({cause}); correct the syntax"))?;
    let frames = file["frames"].as_array().ok_or("has no \"frames\" array; export the cameras again")?;
    let parse_frame = |(index, frame): (usize, &Value)| {
        let name = frame["file_path"].as_str().ok_or(format!("frame {} has no \"file_path\"; add it", index + 1))?;
        FrameFields([frame, &file]).parse_entry(name).map_err(|message| format!("{name}: {message}"))
    };
    frames.iter().enumerate().map(parse_frame).collect()
}

fn as_number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| parse_number(value.as_str()?.trim()))
}

fn parse_number_field(value: &Value, key: &str) -> ParseResult<f64> {
    let number = as_number(value).filter(|number| number.is_finite());
    number.ok_or_else(|| format!("\"{key}\" has the value {:.40}; expected a finite number", value.to_string()))
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Array(values) => values.iter().all(is_zero),
        _ => value.is_null() || value == false || as_number(value) == Some(0.0),
    }
}

/// A frame's JSON object and the file's. The frame's keys take precedence.
struct FrameFields<'a>([&'a Value; 2]);

impl FrameFields<'_> {
    fn get_value(&self, key: &str) -> &Value {
        let [frame, file] = self.0;
        if frame[key].is_null() { &file[key] } else { &frame[key] }
    }

    fn get_number(&self, key: &str) -> ParseResult<Option<f64>> {
        let value = self.get_value(key);
        (!value.is_null()).then(|| parse_number_field(value, key)).transpose()
    }

    fn parse_entry(&self, name: &str) -> ParseResult<CameraEntry> {
        let distortion = self.parse_distortion()?;
        let (focal_length, principal_point, units) = self.parse_intrinsics()?;
        let to_world = parse_camera_to_world(&self.0[0]["transform_matrix"])
            .ok_or("\"transform_matrix\" is not a 4x4 array of numbers; correct the value")?;
        // NeRF cameras face their negative z axis, and their y axis points up.
        let flip = Matrix4::new_nonuniform_scaling(&Vector3::new(1.0, -1.0, -1.0));
        let pose = (flip * to_world.try_inverse().unwrap_or_default()).fixed_rows::<3>(0).into_owned();
        let crop_radius =
            self.get_number("fisheye_crop_radius")?.filter(|_| distortion.projection == LensProjection::Fisheye);
        Ok(CameraEntry {
            photo: Some(name.into()),
            mask: self.get_value("mask_path").as_str().map(String::from),
            crop_radius: crop_radius.zip(self.get_number("w")?).map(|(radius, width)| radius / width),
            camera: Camera::new(pose, focal_length, principal_point, distortion)?,
            units,
        })
    }

    /// Returns the focal lengths, the principal point and their units.
    fn parse_intrinsics(&self) -> ParseResult<(Pixel, Pixel, ImageUnits)> {
        let size = self.get_number("w")?.zip(self.get_number("h")?);
        let (cx, cy) = (self.get_number("cx")?, self.get_number("cy")?);
        let (fl_x, fl_y) = (self.get_number("fl_x")?, self.get_number("fl_y")?);
        let convert_angle = |key: &str, length: f64| {
            self.get_number(key).map(|angle| angle.map(|angle| length / 2.0 / (angle / 2.0).tan()))
        };
        let center = cx.zip(cy).map(|(x, y)| Pixel::new(x, y));
        let (focal_x, focal_y, center, units) = match size {
            Some((width, height)) => {
                let size = Size::new(width as usize, height as usize).validate().map_err(|error| error.to_string())?;
                let center = Pixel::new(cx.unwrap_or(width / 2.0), cy.unwrap_or(height / 2.0));
                let focal_x = fl_x.or(convert_angle("camera_angle_x", width)?);
                (focal_x, fl_y.or(convert_angle("camera_angle_y", height)?), Some(center), ImageUnits::PixelsOf(size))
            }
            None if cx.is_some() != cy.is_some() => return Err("only one of \"cx\" and \"cy\" is set; set both".into()),
            None if fl_x.is_some() => {
                (fl_x, fl_y, center, if center.is_some() { ImageUnits::Pixels } else { ImageUnits::PixelsFromCenter })
            }
            None => {
                let units = center.map_or(ImageUnits::WidthsFromCenter, ImageUnits::WidthsFrom);
                (convert_angle("camera_angle_x", 1.0)?, None, None, units)
            }
        };
        let focal_x = focal_x.or(focal_y).ok_or("the focal length is missing; set \"fl_x\" or \"camera_angle_x\"")?;
        Ok((Pixel::new(focal_x, focal_y.unwrap_or(focal_x)), center.unwrap_or_default(), units))
    }

    fn parse_distortion(&self) -> ParseResult<Distortion> {
        let model = self.get_value("camera_model");
        let (projection, names) = match if model.is_null() { Some("OPENCV") } else { model.as_str() } {
            Some("FISHEYE624") => (LensProjection::Fisheye, FISHEYE624_COEFFICIENTS),
            Some("OPENCV_FISHEYE") => (LensProjection::Fisheye, OPENCV_COEFFICIENTS),
            _ if self.get_value("is_fisheye") == true => (LensProjection::Fisheye, OPENCV_COEFFICIENTS),
            Some("OPENCV" | "PINHOLE" | "SIMPLE_PINHOLE" | "RADIAL" | "SIMPLE_RADIAL") => {
                (LensProjection::None, OPENCV_COEFFICIENTS)
            }
            name => return Err(describe_unsupported_model(name.unwrap_or(&model.to_string()))),
        };
        if let Some(key) = UNSUPPORTED_KEYS.split(' ').find(|key| !names.contains(key) && !is_zero(self.get_value(key)))
        {
            return Err(format!("\"{key}\" is not supported; convert the images and cameras to a pinhole model"));
        }
        let coefficients = self.parse_coefficients(names)?;
        let get_coefficient = |name| names.iter().position(|&key| key == name).map_or(0.0, |index| coefficients[index]);
        // Fisheye624 swaps OpenCV's tangential coefficients.
        let is_sequential = names == FISHEYE624_COEFFICIENTS;
        Ok(Distortion {
            projection,
            radial: ["k1", "k2", "k3", "k4", "k5", "k6"].map(get_coefficient),
            radial_denominator: [0.0; 3],
            tangential: if is_sequential { ["p2", "p1"] } else { ["p1", "p2"] }.map(get_coefficient),
            thin_prism: ["s1", "s2", "s3", "s4"].map(get_coefficient),
            is_sequential,
        })
    }

    /// Returns a value for each of `names`. Within one object, `distortion_params` overrides the individual keys.
    fn parse_coefficients(&self, names: &[&str]) -> ParseResult<Vec<f64>> {
        let mut coefficients = vec![0.0; names.len()];
        for object in self.0.into_iter().rev() {
            let list = &object["distortion_params"];
            if !list.is_null() && list.as_array().is_none_or(|values| values.len() != names.len()) {
                let (count, names) = (names.len(), names.join(", "));
                return Err(format!("\"distortion_params\" must be a list of {count} numbers: {names}"));
            }
            for (index, (coefficient, &name)) in coefficients.iter_mut().zip(names).enumerate() {
                if !list.is_null() {
                    *coefficient = parse_number_field(&list[index], "distortion_params")?;
                } else if !object[name].is_null() {
                    *coefficient = parse_number_field(&object[name], name)?;
                }
            }
        }
        Ok(coefficients)
    }
}

fn parse_camera_to_world(rows: &Value) -> Option<Matrix4<f64>> {
    let mut matrix = Matrix4::identity();
    for (row, column) in (0..12).map(|index| (index / 4, index % 4)) {
        matrix[(row, column)] = as_number(&rows[row][column])?;
    }
    Some(matrix)
}
