//! Tests of the camera models against an independent implementation.

use serde_json::{Value, json};

use super::{Cameras, ImageUnits};
use crate::carve::camera::{Pixel, Point};

/// Each model's binary ID, name and parameters, and pycolmap 4.2.1's `Camera.img_from_cam` of (1.2, -0.8, 2).
const COLMAP_CASES: [(u32, &str, &str, [f64; 2]); 17] = [
    (0, "SIMPLE_PINHOLE", "100 81 59", [141.000000, 19.000000]),
    (1, "PINHOLE", "100 110 81 59", [141.000000, 15.000000]),
    (2, "SIMPLE_RADIAL", "100 81 59 0.1", [144.120000, 16.920000]),
    (3, "RADIAL", "100 81 59 0.1 -0.03", [143.633280, 17.244480]),
    (4, "OPENCV", "100 110 81 59 0.1 -0.03 0.01 -0.02", [140.673280, 15.048928]),
    (5, "OPENCV_FISHEYE", "100 110 81 59 0.1 -0.03 0.02 -0.01", [134.823812, 19.529205]),
    (6, "FULL_OPENCV", "100 110 81 59 0.1 -0.03 0.01 -0.02 0.02 0.05 -0.01 0.03", [139.160330, 16.158425]),
    (7, "FOV", "100 110 81 59 0.9", [137.254815, 17.746469]),
    (8, "SIMPLE_RADIAL_FISHEYE", "100 81 59 0.1", [135.011638, 22.992241]),
    (9, "RADIAL_FISHEYE", "100 81 59 0.1 -0.03", [134.774055, 23.150630]),
    (10, "THIN_PRISM_FISHEYE", "100 110 81 59 0.1 -0.03 0.01 -0.02 0.02 -0.01 0.03 -0.04", [133.772957, 19.298017]),
    (
        11,
        "RAD_TAN_THIN_PRISM_FISHEYE",
        "100 110 81 59 0.1 -0.03 0.02 -0.01 0.04 0.05 0.01 -0.02 0.03 -0.04 0.02 0.06",
        [137.178868, 19.674305],
    ),
    (12, "SIMPLE_DIVISION", "100 81 59 -0.2", [135.795572, 22.469619]),
    (13, "DIVISION", "100 110 81 59 0.1", [144.493951, 12.437769]),
    (14, "SIMPLE_FISHEYE", "100 81 59", [132.982664, 24.344891]),
    (15, "FISHEYE", "100 110 81 59", [132.982664, 20.879380]),
    (16, "EUCM", "100 110 81 59 0.6 1.2", [132.519059, 21.219357]),
];

fn parse_numbers(text: &str) -> Vec<f64> {
    text.split(' ').map(|token| token.parse().unwrap()).collect()
}

fn parse_colmap_text(model: &str, parameters: &str) -> Result<Cameras, String> {
    Cameras::from_colmap_text(format!("1 {model} 160 120 {parameters}").as_bytes(), b"1 1 0 0 0 0 0 0 1 a.png")
}

fn parse_colmap_binary(model_id: u32, parameters: &str) -> Result<Cameras, String> {
    let encode_words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
    let encode_floats = |text| parse_numbers(text).into_iter().flat_map(f64::to_le_bytes).collect::<Vec<u8>>();
    let cameras = [encode_words(&[1, 0, 1, model_id, 160, 0, 120, 0]), encode_floats(parameters)];
    let images =
        [encode_words(&[1, 0, 1]), encode_floats("1 0 0 0 0 0 0"), encode_words(&[1]), b"a.png\0".into(), vec![0; 8]];
    Cameras::from_colmap_binary(&cameras.concat(), &images.concat())
}

/// Parses one frame with COLMAP's identity pose. `file_fields` override the default intrinsics.
fn parse_nerf(file_fields: Value, mut frame: Value) -> Result<Cameras, String> {
    frame["file_path"] = json!("a.png");
    frame["transform_matrix"] = json!([[1, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 0]]);
    let mut file = json!({"w": 160, "h": 120, "fl_x": 100, "fl_y": 110, "cx": 81, "cy": 59, "frames": [frame]});
    file.as_object_mut().unwrap().extend(file_fields.as_object().unwrap().clone());
    Cameras::from_nerf(file.to_string().as_bytes())
}

#[track_caller]
fn assert_projects_to(cameras: Result<Cameras, String>, expected: [f64; 2]) {
    let (pixel, _) = cameras.unwrap().0[0].camera.project(Point::new(1.2, -0.8, 2.0)).unwrap();
    assert!((pixel - Pixel::from(expected)).norm() < 1e-5, "expected {expected:?}, got {pixel:?}");
}

#[test]
fn colmap_models_match_pycolmap() {
    for (model_id, model, parameters, expected) in COLMAP_CASES {
        assert_projects_to(parse_colmap_text(model, parameters), expected);
        assert_projects_to(parse_colmap_binary(model_id, parameters), expected);
    }
}

#[test]
fn colmap_parser_rejects_equirectangular_model() {
    for result in [parse_colmap_text("EQUIRECTANGULAR", "160 120"), parse_colmap_binary(17, "160 120")] {
        assert!(result.unwrap_err().contains("camera model EQUIRECTANGULAR is not supported"));
    }
}

#[test]
fn nerf_distortion_params_match_pycolmap() {
    let opencv = json!([0.1, -0.03, 0, 0, 0.01, -0.02]);
    let fisheye = json!([0.1, -0.03, 0.02, -0.01, 0, 0]);
    let fisheye624 = &parse_numbers(COLMAP_CASES[11].2)[4..];
    for (file_fields, frame, model_id) in [
        (json!({"distortion_params": opencv, "k1": 9}), json!({}), 4),
        (json!({"distortion_params": fisheye}), json!({"distortion_params": opencv}), 4),
        (json!({"distortion_params": [9, -0.03, 0, 0, 0.01, -0.02]}), json!({"k1": 0.1}), 4),
        (json!({"camera_model": "OPENCV_FISHEYE"}), json!({"distortion_params": fisheye}), 5),
        (json!({"camera_model": "FISHEYE624"}), json!({"distortion_params": fisheye624}), 11),
        (json!({"k5": 0, "latlong": false, "rolling_shutter": [0, 0, 0]}), json!({}), 1),
    ] {
        assert_projects_to(parse_nerf(file_fields, frame), COLMAP_CASES[model_id].3);
    }
}

#[test]
fn nerf_principal_point_is_always_used() {
    assert_projects_to(parse_nerf(json!({"cy": null}), json!({})), [141.0, 16.0]);
    let cameras = parse_nerf(json!({"w": null, "fl_x": null, "camera_angle_x": 1}), json!({})).unwrap();
    assert_eq!(cameras.0[0].units, ImageUnits::WidthsFrom(Pixel::new(81.0, 59.0)));
}

#[test]
fn nerf_parser_names_unsupported_fields() {
    for (file_fields, expected_message) in [
        (json!({"camera_model": "EQUIRECTANGULAR"}), "camera model EQUIRECTANGULAR is not supported"),
        (json!({"camera_model": 3}), "camera model 3 is not supported"),
        (json!({"distortion_params": [0.1, 0, 0, 0, 0]}), "must be a list of 6 numbers: k1, k2, k3, k4, p1, p2"),
        (json!({"k1": "high"}), r#""k1" has the value "high""#),
        (json!({"k5": 0.1}), r#""k5" is not supported"#),
        (json!({"latlong": true}), r#""latlong" is not supported"#),
        (json!({"rolling_shutter": [0, 0, 1]}), r#""rolling_shutter" is not supported"#),
    ] {
        let message = parse_nerf(file_fields, json!({})).unwrap_err();
        assert!(message.contains(expected_message), "{message}");
    }
}
