//! A synthetic solid of spheres, cameras around it, and their camera files in each format.

use std::f64::consts::TAU;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use dimsight::frame::{Frame, Size};
use serde_json::{Value, json};
use tempfile::TempDir;

pub type Vector = [f64; 3];

pub const SIZE: Size = Size::new(160, 120);
pub const GRID_RESOLUTION: usize = 48;
/// Flags for bounds from -1.2 to 1.2, with `GRID_RESOLUTION` cells along each axis.
pub const GRID_FLAGS: &str = "--grid 48 --bounds=-1.2,-1.2,-1.2,1.2,1.2,1.2";
/// The center, radius and color of each sphere. The solid has no reflectional or rotational symmetry.
pub const SPHERES: [(Vector, f64, [f32; 3]); 3] = [
    ([0.0, 0.0, -0.1], 0.6, [200.0, 50.0, 40.0]),
    ([0.55, 0.1, 0.45], 0.35, [50.0, 70.0, 190.0]),
    ([-0.2, 0.65, 0.1], 0.3, [200.0, 50.0, 40.0]),
];

pub fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

pub fn subtract(a: Vector, b: Vector) -> Vector {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2]]
}

pub fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

fn normalize(a: Vector) -> Vector {
    a.map(|value| value / dot(a, a).sqrt())
}

/// Returns the distance to the solid's surface, which is negative inside it.
pub fn compute_signed_distance(point: Vector) -> f64 {
    let compute_distance = |(center, radius, _)| dot(subtract(point, center), subtract(point, center)).sqrt() - radius;
    SPHERES.map(compute_distance).into_iter().fold(f64::MAX, f64::min)
}

pub fn iter_cell_centers() -> impl Iterator<Item = Vector> {
    let to_coordinate = |index: usize| -1.2 + 2.4 * (index as f64 + 0.5) / GRID_RESOLUTION as f64;
    (0..GRID_RESOLUTION.pow(3)).map(move |cell| {
        [cell / GRID_RESOLUTION / GRID_RESOLUTION, cell / GRID_RESOLUTION % GRID_RESOLUTION, cell % GRID_RESOLUTION]
            .map(to_coordinate)
    })
}

/// Returns the distance along `ray` to the nearest sphere, and that sphere's index.
fn intersect_ray(origin: Vector, ray: Vector) -> Option<(f64, usize)> {
    let distances = SPHERES.iter().enumerate().map(|(index, &(center, radius, _))| {
        let (offset, projection) = (subtract(center, origin), dot(subtract(center, origin), ray));
        (projection - (projection * projection - dot(offset, offset) + radius * radius).sqrt(), index)
    });
    distances.filter(|(distance, _)| *distance > 1e-6).min_by(|a, b| a.0.total_cmp(&b.0))
}

#[derive(Clone, Copy)]
pub struct TestCamera {
    pub position: Vector,
    /// The right, down and forward axes.
    pub axes: [Vector; 3],
    pub focal_length: f64,
    /// The first radial distortion coefficient.
    pub radial_distortion: f64,
    pub size: Size,
}

impl TestCamera {
    pub fn new(position: Vector, target: Vector) -> Self {
        let forward = normalize(subtract(target, position));
        let right = normalize(cross(forward, [0.0, 0.0, 1.0]));
        Self {
            position,
            axes: [right, cross(forward, right), forward],
            focal_length: 200.0,
            radial_distortion: 0.0,
            size: SIZE,
        }
    }

    /// Returns cameras at golden-angle intervals, so that every prefix surrounds the solid.
    pub fn create_ring(count: usize) -> Vec<Self> {
        let create_camera = |index: usize| {
            let (azimuth, elevation) = (0.3 + index as f64 * 0.382 * TAU, [0.1f64, 0.5, 0.9][index % 3]);
            Self::new(
                [azimuth.cos() * elevation.cos(), azimuth.sin() * elevation.cos(), elevation.sin()]
                    .map(|coordinate| 4.5 * coordinate),
                [0.0; 3],
            )
        };
        (0..count).map(create_camera).collect()
    }

    fn compute_ray(&self, pixel: usize) -> Vector {
        let Size { width, height } = self.size;
        let distorted = [(pixel % width, width), (pixel / width, height)]
            .map(|(coordinate, length)| (coordinate as f64 + 0.5 - length as f64 / 2.0) / self.focal_length);
        let [x, y] = (0..20).fold(distorted, |[x, y], _| {
            distorted.map(|coordinate| coordinate / (1.0 + self.radial_distortion * (x * x + y * y)))
        });
        normalize([0, 1, 2].map(|axis| x * self.axes[0][axis] + y * self.axes[1][axis] + self.axes[2][axis]))
    }

    pub fn render_mask(&self) -> Frame {
        let compute_value =
            |pixel| if intersect_ray(self.position, self.compute_ray(pixel)).is_some() { 255.0 } else { 0.0 };
        Frame {
            size: self.size,
            channels: 1,
            values: (0..self.size.pixel_count()).map(compute_value).collect(),
            ..Frame::default()
        }
    }

    /// Renders the solid under a directional light, with its shadow on a gray floor.
    pub fn render_photo(&self) -> Frame {
        let light_direction = normalize([0.5, 0.3, 0.8]);
        let shade_pixel = |pixel| {
            let ray = self.compute_ray(pixel);
            let get_point = |distance: f64| [0, 1, 2].map(|axis| self.position[axis] + distance * ray[axis]);
            let (color, light) = match intersect_ray(self.position, ray) {
                Some((distance, index)) => {
                    (SPHERES[index].2, dot(normalize(subtract(get_point(distance), SPHERES[index].0)), light_direction))
                }
                None if ray[2] > -0.05 => ([60.0, 70.0, 60.0], 1.0),
                None => (
                    [170.0; 3],
                    f64::from(intersect_ray(get_point((-0.9 - self.position[2]) / ray[2]), light_direction).is_none()),
                ),
            };
            color.map(|value| (value * (0.6 + 0.4 * light.max(0.0) as f32)).round())
        };
        let colors: Vec<[f32; 3]> = (0..self.size.pixel_count()).map(shade_pixel).collect();
        let values = (0..3).flat_map(|plane| colors.iter().map(move |color| color[plane])).collect();
        Frame { size: self.size, channels: 3, values, ..Frame::default() }
    }

    fn compute_translation(&self) -> Vector {
        self.axes.map(|axis| -dot(axis, self.position))
    }

    /// Returns the intrinsic matrix, with pixel centers at integer coordinates.
    fn compute_intrinsics(&self) -> [Vector; 3] {
        let compute_center = |length: usize| (length as f64 - 1.0) / 2.0;
        [
            [self.focal_length, 0.0, compute_center(self.size.width)],
            [0.0, self.focal_length, compute_center(self.size.height)],
            [0.0, 0.0, 1.0],
        ]
    }

    pub fn compute_projection_matrix(&self) -> [[f64; 4]; 3] {
        let get_column =
            |column: usize| if column == 3 { self.compute_translation() } else { self.axes.map(|axis| axis[column]) };
        self.compute_intrinsics().map(|row| [0, 1, 2, 3].map(|index| dot(row, get_column(index))))
    }

    /// Returns COLMAP's quaternion and translation.
    fn compute_pose(&self) -> Vec<f64> {
        let rotation = self.axes;
        let w = (1.0 + rotation[0][0] + rotation[1][1] + rotation[2][2]).sqrt() / 2.0;
        let vector =
            [rotation[2][1] - rotation[1][2], rotation[0][2] - rotation[2][0], rotation[1][0] - rotation[0][1]]
                .map(|part| part / (4.0 * w));
        [&[w][..], &vector, &self.compute_translation()].concat()
    }
}

/// The reference implementation of carving, for one point.
pub fn is_inside_hull(point: Vector, cameras: &[TestCamera], masks: &[Frame]) -> bool {
    let votes = cameras.iter().zip(masks).filter_map(|(camera, mask)| {
        let [x, y, depth] = camera.axes.map(|axis| dot(axis, subtract(point, camera.position)));
        let squared_radius = (x * x + y * y) / (depth * depth);
        let scale = camera.focal_length * (1.0 + camera.radial_distortion * squared_radius) / depth;
        let (width, height) = (camera.size.width as f64, camera.size.height as f64);
        let (x, y) = (x * scale + width / 2.0, y * scale + height / 2.0);
        let is_in_front = depth > 0.0 && 1.0 + 3.0 * camera.radial_distortion * squared_radius > 0.0;
        let is_visible = is_in_front && (0.0..width).contains(&x) && (0.0..height).contains(&y);
        is_visible.then(|| mask.values[y as usize * camera.size.width + x as usize] > 0.0)
    });
    votes.clone().all(|is_object| is_object) && votes.count() >= cameras.len().div_ceil(4).max(2)
}

pub fn join_numbers(numbers: &[f64]) -> String {
    numbers.iter().map(f64::to_string).collect::<Vec<_>>().join(" ")
}

pub fn format_matrix(matrix: [[f64; 4]; 3]) -> String {
    matrix.map(|row| join_numbers(&row) + "\n").concat()
}

fn encode_f64s(numbers: &[f64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

fn encode_u32s(numbers: &[usize]) -> Vec<u8> {
    numbers.iter().flat_map(|&number| (number as u32).to_le_bytes()).collect()
}

fn encode_matlab_element(kind: usize, bytes: &[u8]) -> Vec<u8> {
    [&encode_u32s(&[kind, bytes.len()]), bytes, &vec![0; bytes.len().wrapping_neg() % 8]].concat()
}

fn encode_matlab_array(class: usize, shape: &[usize], name: &str, body: &[u8]) -> Vec<u8> {
    let header = [(6, encode_u32s(&[class, 0])), (5, encode_u32s(shape)), (1, name.into())]
        .map(|(kind, bytes)| encode_matlab_element(kind, &bytes));
    encode_matlab_element(14, &[&header.concat(), body].concat())
}

pub const CAMERA_FORMATS: [&str; 9] =
    ["matrices", "list", "stacked", "cells", "middlebury", "colmap text", "colmap binary", "nerf", "nerf angle"];

/// Returns each camera file's name and content. The photos are `images/N.png`.
pub fn create_camera_files(format: &str, cameras: &[TestCamera]) -> Vec<(String, Vec<u8>)> {
    let encode_each = |encode_camera: &dyn Fn(usize, &TestCamera) -> Vec<u8>| -> Vec<u8> {
        cameras.iter().enumerate().flat_map(|(index, camera)| encode_camera(index, camera)).collect()
    };
    let create_file = |name: &str, bytes| vec![(name.to_string(), bytes)];
    let encode_matrix = |_, camera: &TestCamera| {
        encode_f64s(&std::array::from_fn::<_, 12, _>(|element| {
            camera.compute_projection_matrix()[element % 3][element / 3]
        }))
    };
    let create_matlab_file =
        |array: Vec<u8>| create_file("cameras.mat", [&[b' '; 124][..], b"\0\x01IM", &array].concat());
    let get_intrinsics = |camera: &TestCamera| {
        [camera.focal_length, camera.size.width as f64 / 2.0, camera.size.height as f64 / 2.0, camera.radial_distortion]
    };
    let (count, TestCamera { size: Size { width, height }, focal_length, radial_distortion, .. }) =
        (cameras.len(), cameras[0]);
    let create_frame = |(index, camera): (usize, &TestCamera)| {
        let get_row =
            |axis: usize| [camera.axes[0][axis], -camera.axes[1][axis], -camera.axes[2][axis], camera.position[axis]];
        let matrix = [get_row(0), get_row(1), get_row(2), [0.0, 0.0, 0.0, 1.0]];
        json!({"file_path": format!("./images/{index}"), "transform_matrix": matrix})
    };
    let create_nerf_file = |mut file: Value| {
        file["frames"] = cameras.iter().enumerate().map(create_frame).collect();
        create_file("transforms.json", file.to_string().into())
    };
    match format {
        "matrices" => (0..count)
            .map(|index| {
                (
                    format!("calib/{index}.txt"),
                    format!("CONTOUR\n{}", format_matrix(cameras[index].compute_projection_matrix())).into(),
                )
            })
            .collect(),
        "list" => create_file(
            "cameras.txt",
            encode_each(&|_, camera| (format_matrix(camera.compute_projection_matrix()) + "\n").into()),
        ),
        "stacked" => create_matlab_file(encode_matlab_array(
            6,
            &[3, 4, count],
            "P",
            &encode_matlab_element(9, &encode_each(&encode_matrix)),
        )),
        "cells" => create_matlab_file(encode_matlab_array(
            1,
            &[1, count],
            "P",
            &encode_each(&|index, camera| {
                encode_matlab_array(6, &[3, 4], "", &encode_matlab_element(9, &encode_matrix(index, camera)))
            }),
        )),
        "middlebury" => {
            let list_numbers = |camera: &TestCamera| {
                [camera.compute_intrinsics().as_flattened(), camera.axes.as_flattened(), &camera.compute_translation()]
                    .concat()
            };
            create_file(
                "ring_par.txt",
                [
                    format!("{count}\n").into(),
                    encode_each(&|index, camera| {
                        format!("{index}.png {}\n", join_numbers(&list_numbers(camera))).into()
                    }),
                ]
                .concat(),
            )
        }
        "colmap text" => [
            create_file(
                "sparse/0/cameras.txt",
                encode_each(&|index, camera| {
                    format!(
                        "# Lens\n{index} SIMPLE_RADIAL {width} {height} {}\n",
                        join_numbers(&get_intrinsics(camera))
                    )
                    .into()
                }),
            ),
            create_file(
                "sparse/0/images.txt",
                encode_each(&|index, camera| {
                    format!(
                        "{index} {} {index} {index}.png\n{}\n",
                        join_numbers(&camera.compute_pose()),
                        "1.5 2.5 -1 ".repeat(index % 5)
                    )
                    .into()
                }),
            ),
        ]
        .concat(),
        "colmap binary" => {
            let intrinsics = encode_each(&|index, camera| {
                [encode_u32s(&[index, 2, width, 0, height, 0]), encode_f64s(&get_intrinsics(camera))].concat()
            });
            let images = encode_each(&|index, camera| {
                [
                    encode_u32s(&[index]),
                    encode_f64s(&camera.compute_pose()),
                    encode_u32s(&[index]),
                    format!("{index}.png\0").into(),
                    encode_u32s(&[index, 0]),
                    vec![7; 24 * index],
                ]
                .concat()
            });
            [("cameras", intrinsics), ("images", images)]
                .map(|(name, body)| (format!("sparse/0/{name}.bin"), [encode_u32s(&[count, 0]), body].concat()))
                .into()
        }
        "nerf" => create_nerf_file(json!({
            "fl_x": focal_length, "fl_y": focal_length, "cx": width / 2, "cy": height / 2, "w": width, "h": height,
            "k1": radial_distortion,
        })),
        "nerf angle" => create_nerf_file(json!({"camera_angle_x": 2.0 * (width as f64 / 2.0 / focal_length).atan()})),
        _ => panic!("unknown camera format {format}"),
    }
}

/// A temporary directory that contains a scene in `scene/`.
pub struct SceneFixture(TempDir);

impl SceneFixture {
    pub fn new(format: &str, cameras: &[TestCamera]) -> Self {
        let fixture = Self(TempDir::new().unwrap());
        create_camera_files(format, cameras)
            .into_iter()
            .for_each(|(name, bytes)| fixture.write(&format!("scene/{name}"), bytes));
        fixture.write_views("images", cameras, TestCamera::render_photo);
        fixture.write_views("masks", cameras, TestCamera::render_mask);
        fixture
    }

    pub fn write_views(&self, directory: &str, cameras: &[TestCamera], render_image: impl Fn(&TestCamera) -> Frame) {
        fs::create_dir_all(self.path(&format!("scene/{directory}"))).unwrap();
        for (index, camera) in cameras.iter().enumerate() {
            render_image(camera).write(self.path(&format!("scene/{directory}/{index}.png"))).unwrap();
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn run(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dimsight"));
        command.current_dir(self.0.path()).args(arguments.split_whitespace()).arg("--json").output().unwrap()
    }

    pub fn run_json(&self, arguments: &str) -> Value {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    pub fn run_expecting_error(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert_eq!(output.status.code(), Some(1), "{}", String::from_utf8_lossy(&output.stdout));
        String::from_utf8(output.stderr).unwrap()
    }

    /// Carves with `GRID_FLAGS` and `flags`, and returns each cell's occupancy.
    pub fn carve_hull(&self, flags: &str) -> Vec<bool> {
        self.run_json(&format!("carve scene {GRID_FLAGS} --voxels hull.npy {flags}"));
        let bytes = fs::read(self.path("hull.npy")).unwrap();
        let data_offset = 10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]]));
        bytes[data_offset..].iter().map(|&cell| cell == 1).collect()
    }
}

pub fn count_occupied(cells: &[bool]) -> usize {
    cells.iter().filter(|&&cell| cell).count()
}

pub fn compute_iou(a: &[bool], b: &[bool]) -> f64 {
    let intersection_count = a.iter().zip(b).filter(|(a, b)| **a && **b).count();
    intersection_count as f64 / (count_occupied(a) + count_occupied(b) - intersection_count) as f64
}

/// Returns whether `hull` contains every cell that is more than one pixel inside the solid.
pub fn contains_solid(hull: &[bool]) -> bool {
    iter_cell_centers().zip(hull).all(|(center, &is_kept)| is_kept || compute_signed_distance(center) > -0.025)
}
