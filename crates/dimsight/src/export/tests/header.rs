//! Checks the generated C header without a compiler.

use super::cases::find_case;
use crate::export::compute_model_footprint;

#[test]
fn header_states_the_footprint_estimated_without_weights() {
    let case = find_case("14x12 gray:16");
    let expected = compute_model_footprint(&case.model).unwrap();
    let (_, [header, _]) = case.render_c(None, "3 cats");
    assert!(header.contains(&format!("#define MODEL_3_CATS_FLASH_BYTES {}\n", expected.flash_bytes)));
    assert!(header.contains(&format!("#define MODEL_3_CATS_RAM_BYTES {}\n", expected.ram_bytes)));
}

#[test]
fn header_example_has_the_model_pixel_format() {
    for (name, format, stride) in
        [("12x10 rgb:8", "RGB888", 36), ("8x9 gray:8", "GRAY8", 8), ("9x8 rgb:16", "RGB16", 54)]
    {
        let (_, [header, _]) = find_case(name).render_c(None, "model");
        assert!(
            header.contains(&format!("frame.format = MODEL_{format};\n *     frame.stride = {stride};")),
            "{header}"
        );
        assert!(header.contains(&format!("#define MODEL_FRAME_FORMAT MODEL_{format}\n")), "{header}");
    }
}
