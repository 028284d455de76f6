//! Tests of the GLB conventions and of the overwrite rule.

use std::fs;

use dimsight::carve::{Mesh, MeshFormat};
use serde_json::{Value, json};

use crate::synthetic_scene::*;

/// Returns the JSON chunk and the binary chunk.
fn parse_glb(bytes: &[u8]) -> (Value, &[u8]) {
    let json_end = 20 + u32::from_le_bytes(bytes[12..16].try_into().unwrap()) as usize;
    (serde_json::from_slice(&bytes[20..json_end]).unwrap(), &bytes[json_end + 8..])
}

/// Applies the node's rotation, if it has one.
fn rotate_vector(document: &Value, vector: Vector) -> Vector {
    let [x, y, z, w] = serde_json::from_value(document["nodes"][0]["rotation"].clone()).unwrap_or([0.0, 0.0, 0.0, 1.0]);
    let first = cross([x, y, z], vector);
    let second = cross([x, y, z], first);
    [0, 1, 2].map(|axis| vector[axis] + 2.0 * (w * first[axis] + second[axis]))
}

#[test]
fn glb_is_matte_with_linear_colors() {
    let (vertices, normals) = (vec![[0.0; 3]], vec![[0.0, 0.0, 1.0]]);
    let bytes = Mesh { vertices, normals, colors: vec![[0, 128, 255]], ..Mesh::default() }.to_bytes(MeshFormat::Glb);
    let (document, buffer) = parse_glb(&bytes);
    assert_eq!(document["meshes"][0]["primitives"][0]["material"], 0);
    assert_eq!(
        document["materials"][0]["pbrMetallicRoughness"],
        json!({"metallicFactor": 0.0, "roughnessFactor": 1.0})
    );
    for (bytes, expected) in buffer[24..36].as_chunks().0.iter().zip([0.0, 0.21586, 1.0]) {
        assert!((f32::from_le_bytes(*bytes) - expected).abs() < 1e-5);
    }
}

#[test]
fn glb_has_y_up() {
    let carve_document = |fixture: &SceneFixture| {
        fixture.run_json("carve scene --grid 8 -o a.glb");
        parse_glb(&fs::read(fixture.path("a.glb")).unwrap()).0
    };
    let cameras = TestCamera::create_ring(6);
    // Two cameras do not determine the axis, so the format's convention applies.
    assert!(rotate_vector(&carve_document(&SceneFixture::new("nerf", &cameras[..2])), [0.0, 0.0, 1.0])[1] > 0.9999);
    assert!(carve_document(&SceneFixture::new("matrices", &cameras[..2]))["nodes"][0]["rotation"].is_null());

    let fixture = SceneFixture::new("matrices", &cameras);
    // Each world is the original one, rotated around X.
    for (sine, cosine) in [(0.0, 1.0), (1.0, 0.0), (-1.0, 0.0), (0.6, 0.8)] {
        let rotate = |[x, y, z, w]: [f64; 4]| [x, cosine * y - sine * z, sine * y + cosine * z, w];
        for (index, camera) in cameras.iter().enumerate() {
            fixture.write(
                &format!("scene/calib/{index}.txt"),
                format_matrix(camera.compute_projection_matrix().map(rotate)),
            );
        }
        assert!(rotate_vector(&carve_document(&fixture), [0.0, -sine, cosine])[1] > 0.9999, "sine {sine}");
    }
}

#[test]
fn output_replaces_only_empty_file_or_same_kind() {
    let fixture = SceneFixture::new("matrices", &TestCamera::create_ring(4));
    for (flags, path, other_kind_path) in [
        ("--voxels a.npy", "a.npy", "scene/images/0.png"),
        ("-o a.ply", "a.ply", "a.npy"),
        ("-o a.glb", "a.glb", "a.npy"),
        ("-o a.stl", "a.stl", "a.npy"),
        ("--picture a.png", "a.png", "a.ply"),
        ("--save-masks saved", "saved/2.png", "a.ply"),
    ] {
        let command = format!("carve scene --grid 8 {flags}");
        fixture.write(path, "");
        fixture.run_json(&command);
        fixture.run_json(&command);
        let expected = fs::read(fixture.path(path)).unwrap();
        for content in [b"ply\nmade with dimsight".to_vec(), fs::read(fixture.path(other_kind_path)).unwrap()] {
            fixture.write(path, &content);
            assert!(fixture.run_expecting_error(&command).contains("--force"), "{flags}");
            assert!(fs::read(fixture.path(path)).unwrap() == content, "{flags}");
        }
        fixture.run_json(&format!("{command} --force"));
        assert!(fs::read(fixture.path(path)).unwrap() == expected, "{flags}");
    }
    // Version 0.3.0 wrote no comment line.
    let ply = fs::read(fixture.path("a.ply")).unwrap();
    fixture.write("a.ply", [&ply[..36], ply[36..].strip_prefix(b"comment dimsight\n").unwrap()].concat());
    fixture.run_json("carve scene --grid 8 -o a.ply");
}

#[test]
fn force_never_replaces_an_input_or_another_output() {
    let fixture = SceneFixture::new("matrices", &TestCamera::create_ring(4));
    fs::create_dir(fixture.path("saved")).unwrap();
    for (flags, expected_message) in [
        ("--picture scene/images/1.png", "would replace an input"),
        ("--save-masks scene/masks --masks estimate", "would replace an input"),
        ("--save-masks saved --picture ./saved/1.png", "two outputs have this path"),
    ] {
        assert!(
            fixture.run_expecting_error(&format!("carve scene --force {flags}")).contains(expected_message),
            "{flags}"
        );
    }
}
