//! Parsing of a study file to its groups of runs.

use std::path::{Path, PathBuf};

use toml::Spanned;

use super::file::{PaperReference, StudyFile};
use super::grid::{RunGroup, expand_grid};
use crate::data::{Data, LoadOptions, RecordingOptions, Source};
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::progress::Listener;
use crate::sensor::select_resize_mode;

/// The name and the TOML text of each built-in study.
pub const BUILT_IN_STUDIES: [(&str, &str); 7] = [
    ("table1", include_str!("../../../../studies/table1.toml")),
    ("table2", include_str!("../../../../studies/table2.toml")),
    ("table3", include_str!("../../../../studies/table3.toml")),
    ("table4", include_str!("../../../../studies/table4.toml")),
    ("table5", include_str!("../../../../studies/table5.toml")),
    ("six-cases", include_str!("../../../../studies/six-cases.toml")),
    ("ten-classes", include_str!("../../../../studies/ten-classes.toml")),
];

#[derive(Debug)]
pub struct Study {
    pub(super) path: PathBuf,
    pub(super) name: String,
    pub(super) text: String,
    pub(super) title: String,
    pub(super) load_options: LoadOptions,
    /// The frames that give their format to the data of every run.
    pub(super) sensor: Option<PathBuf>,
    /// The chains under which every run is scored, besides its own.
    pub(super) eval_chains: Vec<Chain>,
    pub(super) keeps_models: bool,
    pub(super) paper: Option<PaperReference>,
    pub(super) run_groups: Vec<RunGroup>,
}

/// Attributes `cause` to a line of the study file at `path`.
pub(super) fn locate_error(path: &Path, line_number: usize, cause: Error) -> Error {
    create_line_error(path, line_number, &cause.to_string()).with_source(cause)
}

fn create_line_error(path: &Path, line_number: usize, message: &str) -> Error {
    Error::invalid_file(path, format!("line {line_number}: {message}"))
}

impl Study {
    /// Opens the built-in study that `path` names, or otherwise the file at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        if let Some((_, text)) = BUILT_IN_STUDIES.iter().find(|(name, _)| path.as_os_str() == *name) {
            return Self::parse(path, text);
        }
        if !path.exists() {
            let names = BUILT_IN_STUDIES.map(|(name, _)| name).join(", ");
            let message = format!("no such file or built-in study; check the path, or use one of {names}");
            return Err(Error::invalid_file(path, message));
        }
        // TOML rejects CR line terminators, and the no-break spaces of text that was copied from a web page.
        Self::parse(
            path,
            &crate::formats::text::read(path)?.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "),
        )
    }

    /// Opens `data` with the study's `raw` and `fps`.
    pub fn open_source(&self, data: impl Into<Data>, listener: &dyn Listener) -> Result<Source> {
        data.into().with_recording_options(self.load_options.recording).into_source(listener)
    }

    pub(super) fn parse(path: &Path, text: &str) -> Result<Self> {
        let get_line_number = |offset: usize| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        let file: StudyFile = toml::from_str(text).map_err(|cause| {
            let line_number = get_line_number(cause.span().map_or(0, |span| span.start));
            create_line_error(path, line_number, cause.message()).with_source(cause)
        })?;
        if let Some(defaults) = &file.defaults
            && (defaults.get_ref().label.is_some() || defaults.get_ref().paper.is_some())
        {
            let message = "`label` and `paper` are not allowed in [defaults]; move them to a [[run]]";
            return Err(create_line_error(path, get_line_number(defaults.span().start), message));
        }
        let defaults = file.defaults.map(Spanned::into_inner).unwrap_or_default();
        let mut run_groups = Vec::new();
        for config in file.run {
            let (line_number, config) = (get_line_number(config.span().start), config.into_inner());
            if config.paper.is_some() && file.paper.is_none() {
                let message = "`paper` requires a citation; add a [paper] table with `source`";
                return Err(create_line_error(path, line_number, message));
            }
            let groups = expand_grid(config, &defaults, line_number);
            run_groups.extend(groups.map_err(|error| locate_error(path, line_number, error))?);
        }
        if run_groups.is_empty() {
            return Err(Error::invalid_file(path, "the study has no runs; add a [[run]] table"));
        }
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let title = file.title.unwrap_or_else(|| name.clone());
        let (size, color) = (file.size.map(|size| size.0), file.color.map(|color| color.0));
        let sensor = run_groups.iter().find_map(|group| group.settings.sensor.clone());
        let has_other_sensor = |group: &&RunGroup| group.settings.sensor.is_some() && group.settings.sensor != sensor;
        if let Some(group) = run_groups.iter().find(has_other_sensor) {
            let message = "all runs share one frame format, so they cannot name different sensors; use two studies";
            return Err(create_line_error(path, group.line_number, message));
        }
        let resize = file.resize.map_or(select_resize_mode(sensor.is_some()), |mode| mode.0);
        let recording = RecordingOptions { raw: file.raw.map(|format| format.0), fps: file.fps };
        let load_options = LoadOptions { size, color, resize, recording, ..LoadOptions::default() };
        Ok(Self {
            path: path.into(),
            name,
            text: text.into(),
            title,
            load_options,
            sensor,
            eval_chains: file.eval_degrade.map_or(Vec::new(), |chains| chains.0),
            keeps_models: file.keeps_models,
            paper: file.paper,
            run_groups,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::ResizeMode;
    use crate::model::{MacCount, Recipe};

    #[test]
    fn built_in_tables_cover_every_published_column_with_one_schedule() {
        let group_and_run_counts = [(8, 24), (4, 12), (7, 21), (5, 15), (6, 18)];
        for ((name, _), expected_counts) in BUILT_IN_STUDIES.into_iter().zip(group_and_run_counts) {
            let groups = Study::open(Path::new(name)).unwrap().run_groups;
            assert_eq!((groups.len(), groups.iter().flat_map(RunGroup::iter_runs).count()), expected_counts, "{name}");
            for RunGroup { settings, paper, .. } in groups {
                assert_eq!((settings.resolve_recipe(), settings.epochs), (Recipe::Paper, Some(8)), "{name}");
                assert!(paper.top1.is_some() && paper.top1 < paper.top5, "{name}");
            }
        }
    }

    #[test]
    fn grid_expands_backbone_keys() {
        let text =
            "resize = 'pad'\n[[run]]\nlabel = 'a'\nbackbone = ['auto', 'resnet18']\nlr = [0.001, 1]\nmacs = 5000";
        let study = Study::parse(Path::new("grid"), text).unwrap();
        let names: Vec<_> = study.run_groups.iter().map(|group| group.name.as_str()).collect();
        assert_eq!(names[1..3], ["a, backbone auto, lr 1", "a, backbone resnet18, lr 0.001"]);
        assert_eq!(
            (study.load_options.resize, study.run_groups[3].settings.macs),
            (ResizeMode::Pad, Some(MacCount(5000)))
        );
    }

    #[test]
    fn grid_has_one_scratch_group_for_all_pretrain_degradations() {
        let text = "[defaults]\npretrain-epochs = 1\n[[run]]\ndegrade = ['blur:1', ['none', 'blur:2']]\n\
                    method = ['scratch', 'joint']\npretrain-degrade = ['blur:2', 'blur:3']";
        let groups = Study::parse(Path::new("grid"), text).unwrap().run_groups;
        let names: Vec<_> = groups.iter().map(|group| group.name.as_str()).collect();
        assert_eq!(names[..3], ["blur:1, scratch", "blur:1, joint, β blur:2", "blur:1, joint, β blur:3"]);
        assert_eq!((names.len(), names[3]), (6, "none or blur:2, scratch"));
        assert_eq!((groups[0].settings.pretrain_epochs, groups[1].settings.pretrain_epochs), (None, Some(1)));
    }
}
