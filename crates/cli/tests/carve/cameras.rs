//! Tests of each camera file format.

use dimsight::carve::Cameras;

use crate::synthetic_scene::*;

#[test]
fn hull_converges_to_solid_in_every_camera_format() {
    let solid_cell_count = iter_cell_centers().filter(|&center| compute_signed_distance(center) < 0.0).count();
    let reference = SceneFixture::new("matrices", &TestCamera::create_ring(20)).carve_hull("");
    for format in CAMERA_FORMATS {
        let hulls =
            [3, 7, 20].map(|view_count| SceneFixture::new(format, &TestCamera::create_ring(view_count)).carve_hull(""));
        assert!(hulls.iter().all(|hull| contains_solid(hull)), "{format}");
        let counts = hulls.each_ref().map(|hull| count_occupied(hull));
        assert!(counts[0] > counts[1] && counts[1] > counts[2], "{format}: cell counts {counts:?}");
        assert!(
            counts[2] < solid_cell_count * 110 / 100,
            "{format}: cell counts {counts:?}, but the solid has {solid_cell_count}"
        );
        assert!(compute_iou(&hulls[2], &reference) > 0.9999, "{format}");
    }
}

#[test]
fn hull_matches_reference_with_lens_distortion() {
    // The cameras are close, wide-angle and aimed off center, to put the solid where distortion is largest.
    let create_wide_cameras = |radial_distortion| -> Vec<TestCamera> {
        let adjust_camera = |camera: &TestCamera| TestCamera {
            focal_length: 130.0,
            radial_distortion,
            ..TestCamera::new(
                camera.position.map(|coordinate| coordinate * 0.6),
                camera.axes[0].map(|coordinate| coordinate * 0.4),
            )
        };
        TestCamera::create_ring(10).iter().map(adjust_camera).collect()
    };
    for (format, radial_distortion) in [("colmap text", 0.5), ("colmap binary", -0.1), ("nerf", 0.5)] {
        let (cameras, fixture) = (
            create_wide_cameras(radial_distortion),
            SceneFixture::new(format, &create_wide_cameras(radial_distortion)),
        );
        let (hull, masks): (_, Vec<_>) =
            (fixture.carve_hull("--mend off"), cameras.iter().map(TestCamera::render_mask).collect());
        assert!(contains_solid(&hull), "{format}");
        assert!(iter_cell_centers().map(|center| is_inside_hull(center, &cameras, &masks)).eq(hull), "{format}");
    }
}

#[test]
fn matrix_parser_accepts_common_text_variants() {
    let cameras = TestCamera::create_ring(4);
    let fixture = SceneFixture::new("list", &cameras);
    let (original, expected) =
        (String::from_utf8(create_camera_files("list", &cameras).remove(0).1).unwrap(), fixture.carve_hull(""));
    let utf16 = format!("\u{feff}{original}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}Cameras of 3 May\r\n# by row\r\n{}", original.replace('\n', "\r\n")),
        original.replace(' ', ","),
        original.replace(' ', ";").replace('.', ","),
        original.replace(' ', "\t").replace('-', "−"),
        cameras
            .iter()
            .enumerate()
            .rev()
            .map(|(index, camera)| {
                format!("{index}.png {}\n", join_numbers(camera.compute_projection_matrix().as_flattened()))
            })
            .collect(),
    ];
    let latin1 = [b"# Kamera f\xfcr Fotos\n", original.as_bytes()].concat();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, latin1]) {
        fixture.write("scene/cameras.txt", &bytes);
        assert!(fixture.carve_hull("") == expected, "{}", String::from_utf8_lossy(&bytes));
    }
    fixture.write("scene/cameras.txt", "1 0 0 0\n0 1 O 0\n0 0 1 0\n");
    assert!(fixture.run_expecting_error("carve scene -o a.ply").contains("cameras.txt: line 2: 'O' is not a number"));
}

#[test]
fn parsers_return_no_extra_cameras_for_corrupt_files() {
    for format in CAMERA_FORMATS {
        let files: Vec<Vec<u8>> =
            create_camera_files(format, &TestCamera::create_ring(2)).into_iter().map(|(_, bytes)| bytes).collect();
        let parse_files = |files: &[Vec<u8>]| match format {
            "matrices" | "list" => Cameras::from_matrices(&files[0]),
            "stacked" | "cells" => Cameras::from_matlab(&files[0]),
            "middlebury" => Cameras::from_middlebury(&files[0]),
            "colmap text" => Cameras::from_colmap_text(&files[0], &files[1]),
            "colmap binary" => Cameras::from_colmap_binary(&files[0], &files[1]),
            _ => Cameras::from_nerf(&files[0]),
        };
        let camera_count = parse_files(&files).unwrap().count();
        let mut error_count = 0;
        let mut check_files = |files: &[Vec<u8>]| match parse_files(files) {
            Ok(cameras) => {
                assert!((1..=camera_count).contains(&cameras.count()), "{format}: {} cameras", cameras.count())
            }
            Err(message) => {
                assert!(message.len() > 10, "{format}: {message:?}");
                error_count += 1;
            }
        };
        for (file, offset) in (0..files.len()).flat_map(|file| (0..files[file].len()).map(move |offset| (file, offset)))
        {
            let mut corrupt_files = files.clone();
            for byte in [0, b' ', b'\n', b'e', 0xff] {
                corrupt_files[file][offset] = byte;
                check_files(&corrupt_files);
            }
            corrupt_files[file].truncate(offset);
            check_files(&corrupt_files);
        }
        assert!(error_count >= files.iter().map(Vec::len).sum::<usize>() / 2, "{format}: {error_count} errors");
    }
}
