//! Runs the checks of [`crate::testing`] on the CPU back end, with each instruction set.

use crate::Backend;
use crate::cpu::CpuBackend;
use crate::testing::{check_pytorch_step, check_sessions, compare_random_network};

#[test]
fn sessions_match_f64_reference_on_random_networks() {
    let backends = CpuBackend::list_available();
    let backends: Vec<_> = backends.iter().map(|backend| backend as &dyn Backend).collect();
    let errors: Vec<_> = (0..2000).filter_map(|seed| compare_random_network(seed, &backends)).collect();
    assert!(errors.len() > 600, "only {} networks were compared", errors.len());
    println!("{} networks, max relative error {:.1e}", errors.len(), errors.iter().copied().fold(0.0, f64::max));
}

#[test]
fn sessions_match_references_with_64_threads() {
    let backend = CpuBackend::default();
    rayon::ThreadPoolBuilder::new().num_threads(64).build().unwrap().install(|| {
        let compared_count = (0..200).filter_map(|seed| compare_random_network(seed, &[&backend])).count();
        assert!(compared_count > 50, "only {compared_count} networks were compared");
        check_pytorch_step(&backend);
    });
}

#[test]
fn training_step_matches_pytorch() {
    CpuBackend::list_available().iter().for_each(|backend| check_pytorch_step(backend));
}

#[test]
fn training_sessions_follow_their_contract() {
    check_sessions(&CpuBackend::default());
}
