//! `--html`: writes the result as an interactive HTML page.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use groundcap_engine::{Answer, AnswerJson, Map};
use groundcap_formats::{OutputFile, View};
use groundcap_model::AnyModel;
use groundcap_scene::Scan;

#[derive(Args)]
pub struct HtmlOption {
    /// Also write an offline HTML page with a 3D view of the result
    #[arg(long = "html", id = "html", value_name = "OUT.html")]
    pub path: Option<PathBuf>,
}

/// A requested page whose output path has been validated.
pub struct Page {
    file: OutputFile,
    title: String,
}

impl HtmlOption {
    /// Opens the page for the input `subject`. Fails if the output path equals `subject` or any path in `others`.
    pub fn open_page<'a>(
        &self,
        subject: &'a Path,
        others: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<Option<Page>> {
        let Some(path) = &self.path else { return Ok(None) };
        let used: Vec<&Path> = others.into_iter().map(PathBuf::as_path).chain([subject]).collect();
        let title = subject.file_name().unwrap_or(subject.as_os_str()).to_string_lossy().into_owned();
        Ok(Some(Page { file: OutputFile::create(path, &used)?, title }))
    }
}

impl Page {
    pub fn write(self, scan: &Scan, map: &Map<AnyModel>, answers: &[Answer]) -> Result<()> {
        let answers: Vec<AnswerJson> = answers.iter().map(AnswerJson::from).collect();
        let rooms = &[map.list_rooms(), map.list_places()].concat();
        Ok(View { title: &self.title, scan, objects: &map.objects()?, rooms, answers: &answers }.write(self.file)?)
    }
}
