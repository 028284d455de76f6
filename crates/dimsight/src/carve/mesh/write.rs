//! Serialization of meshes to PLY, GLB and STL.

use std::f32::consts::PI;
use std::path::Path;

use nalgebra::UnitQuaternion;
use serde_json::json;

use super::geometry::{Mesh, Vector, normalize};
use crate::error::{Error, Result};
use crate::fs::read_prefix;

const PLY_COMMENT: &str = "comment dimsight\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum MeshFormat {
    Ply,
    Glb,
    /// Stores no colors.
    Stl,
}

impl MeshFormat {
    /// Selects the format by the extension of `path`.
    pub fn from_path(path: &Path) -> Result<Self> {
        let format = path.extension().and_then(|extension| extension.to_str()?.parse().ok());
        format.ok_or_else(|| Error::invalid_file(path, "unsupported extension for a mesh; use .ply, .glb or .stl"))
    }
}

/// Whether the file is a mesh that dimsight wrote, in any format.
pub(in crate::carve) fn is_generated_mesh(path: &Path) -> bool {
    let prefix = read_prefix(path, 4096);
    let text = String::from_utf8_lossy(&prefix);
    let find_count = |element: &str| text.lines().find_map(|line| line.strip_prefix(element)?.parse().ok());
    let is_ply = find_count("element vertex ").zip(find_count("element face ")).is_some_and(|(vertices, faces)| {
        // Version 0.3.0 wrote no comment.
        [PLY_COMMENT, ""].iter().any(|comment| text.starts_with(&format_ply_header(comment, vertices, faces)))
    });
    is_ply
        || text.starts_with(&format_stl_header())
        || (text.starts_with("glTF") && text.contains(r#""generator":"dimsight""#))
}

fn format_stl_header() -> String {
    format!("{:80}", "dimsight")
}

fn format_ply_header(comment: &str, vertex_count: usize, face_count: usize) -> String {
    let format_properties =
        |kind, names: &str| names.split(' ').map(|name| format!("property {kind} {name}\n")).collect::<String>();
    format!(
        "ply\nformat binary_little_endian 1.0\n{comment}element vertex {vertex_count}\n{}{}element face {face_count}\n\
         property list uchar int vertex_indices\nend_header\n",
        format_properties("float", "x y z nx ny nz"),
        format_properties("uchar", "red green blue"),
    )
}

fn encode_f32s(values: &[f32]) -> impl Iterator<Item = u8> {
    values.iter().flat_map(|value| value.to_le_bytes())
}

fn encode_u32s(values: &[u32]) -> impl Iterator<Item = u8> {
    values.iter().flat_map(|value| value.to_le_bytes())
}

impl Mesh {
    pub fn to_bytes(&self, format: MeshFormat) -> Vec<u8> {
        match format {
            MeshFormat::Ply => self.to_ply(),
            MeshFormat::Glb => self.to_glb(),
            MeshFormat::Stl => self.to_stl(),
        }
    }

    fn to_ply(&self) -> Vec<u8> {
        let mut bytes = format_ply_header(PLY_COMMENT, self.vertices.len(), self.triangles.len()).into_bytes();
        for ((vertex, normal), color) in self.vertices.iter().zip(&self.normals).zip(&self.colors) {
            bytes.extend(encode_f32s(vertex).chain(encode_f32s(normal)).chain(*color));
        }
        self.triangles.iter().for_each(|triangle| bytes.extend([3].into_iter().chain(encode_u32s(triangle))));
        bytes
    }

    fn to_stl(&self) -> Vec<u8> {
        let mut bytes = format_stl_header().into_bytes();
        bytes.extend(encode_u32s(&[self.triangles.len() as u32]));
        for triangle in &self.triangles {
            let [a, b, c] = triangle.map(|vertex| self.vertices[vertex as usize]);
            bytes.extend(
                encode_f32s([normalize(self.compute_area_normal(triangle)), a, b, c].as_flattened()).chain([0; 2]),
            );
        }
        bytes
    }

    fn to_glb(&self) -> Vec<u8> {
        const FLOAT: u32 = 5126;
        const UNSIGNED_INT: u32 = 5125;
        const ARRAY_BUFFER: u32 = 34962;
        const ELEMENT_ARRAY_BUFFER: u32 = 34963;
        // COLOR_0 is linear, and `colors` is sRGB.
        let srgb_to_linear: [f32; 256] = std::array::from_fn(|value| match value as f32 / 255.0 {
            value if value <= 0.04045 => value / 12.92,
            value => ((value + 0.055) / 1.055).powf(2.4),
        });
        let colors: Vec<f32> =
            self.colors.as_flattened().iter().map(|&value| srgb_to_linear[usize::from(value)]).collect();
        let (vertex_count, indices) = (self.vertices.len(), self.triangles.as_flattened());
        let reduce_vertices = |combine: fn(&Vector, &Vector) -> Vector| -> [f32; 3] {
            self.vertices
                .iter()
                .map(|&vertex| Vector::from(vertex))
                .reduce(|a, b| combine(&a, &b))
                .unwrap_or_default()
                .into()
        };
        let create_view = |index: usize, length: usize, target| {
            let offset = 12 * vertex_count * index;
            json!({"buffer": 0, "byteOffset": offset, "byteLength": length, "target": target})
        };
        let create_accessor =
            |view: usize| json!({"bufferView": view, "componentType": FLOAT, "count": vertex_count, "type": "VEC3"});
        let mut positions = create_accessor(0);
        (positions["min"], positions["max"]) =
            (json!(reduce_vertices(Vector::inf)), json!(reduce_vertices(Vector::sup)));
        let buffer_length = 36 * vertex_count + 4 * indices.len();
        let mut node = json!({"mesh": 0});
        // glTF is +Y up. A node transform leaves the vertices in the cameras' coordinates.
        if let Some(up) = self.up.map(Vector::from).filter(|up| *up != Vector::y()) {
            let flip = UnitQuaternion::from_axis_angle(&Vector::x_axis(), PI);
            let rotation = UnitQuaternion::rotation_between(&up, &Vector::y()).unwrap_or(flip);
            node["rotation"] = json!(rotation.coords.as_slice());
        }
        let document = json!({
            "asset": {"version": "2.0", "generator": "dimsight"},
            "scene": 0,
            "scenes": [{"nodes": [0]}],
            "nodes": [node],
            "materials": [{"pbrMetallicRoughness": {"metallicFactor": 0.0, "roughnessFactor": 1.0}}],
            "meshes": [{"primitives": [
                {"attributes": {"POSITION": 0, "NORMAL": 1, "COLOR_0": 2}, "indices": 3, "material": 0}]}],
            "accessors": [positions, create_accessor(1), create_accessor(2),
                {"bufferView": 3, "componentType": UNSIGNED_INT, "count": indices.len(), "type": "SCALAR"}],
            "bufferViews": [
                create_view(0, 12 * vertex_count, ARRAY_BUFFER),
                create_view(1, 12 * vertex_count, ARRAY_BUFFER),
                create_view(2, 12 * vertex_count, ARRAY_BUFFER),
                create_view(3, 4 * indices.len(), ELEMENT_ARRAY_BUFFER),
            ],
            "buffers": [{"byteLength": buffer_length}],
        });
        let mut json_chunk = document.to_string().into_bytes();
        json_chunk.resize(json_chunk.len().next_multiple_of(4), b' ');
        let mut bytes = b"glTF".to_vec();
        bytes.extend(
            encode_u32s(&[2, (28 + json_chunk.len() + buffer_length) as u32, json_chunk.len() as u32])
                .chain(*b"JSON")
                .chain(json_chunk),
        );
        bytes.extend(encode_u32s(&[buffer_length as u32]).chain(*b"BIN\0"));
        [self.vertices.as_flattened(), self.normals.as_flattened(), &colors]
            .iter()
            .for_each(|values| bytes.extend(encode_f32s(values)));
        bytes.extend(encode_u32s(indices));
        bytes
    }
}
