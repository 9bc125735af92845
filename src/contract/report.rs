//! The tool reports that a capability declares: their formats, and where a job leaves them.

use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::words;

words! {
    /// A format of tool report.
    #[non_exhaustive]
    Report { Junit = "junit", Cobertura = "cobertura", Lcov = "lcov", Sarif = "sarif", Jacoco = "jacoco", }
}

/// Where a job leaves its reports of one format. A path with `*` or `?` is a glob.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a path, a glob or a list of them")]
pub enum ReportPaths {
    One(String),
    Several(Vec<String>),
}

impl Report {
    /// The field of a job's output that this report fills.
    pub(crate) fn output_key(self) -> &'static str {
        match self {
            Self::Junit => "tests",
            Self::Cobertura | Self::Lcov | Self::Jacoco => "coverage",
            Self::Sarif => "findings",
        }
    }
}

impl ReportPaths {
    /// Each path or glob, in the written order.
    pub(crate) fn as_slice(&self) -> &[String] {
        match self {
            Self::One(path) => std::slice::from_ref(path),
            Self::Several(paths) => paths,
        }
    }

    /// Whether `path` stands for any number of files.
    pub(crate) fn is_glob(path: &str) -> bool {
        path.contains(['*', '?'])
    }

    /// Compiles a glob, or says what is wrong with it.
    pub(crate) fn matcher(glob: &str) -> Result<GlobMatcher, String> {
        // Workers expand globs themselves, and most languages' libraries have no alternatives.
        if glob.contains(['{', '}']) {
            return Err("it has braces, where a list is needed".into());
        }
        let parts: Vec<_> = glob.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.iter().any(|part| part.contains("**") && *part != "**") {
            return Err("`**` must stand alone between slashes".into());
        }
        match GlobBuilder::new(&parts.join("/")).literal_separator(true).backslash_escape(false).build() {
            Ok(glob) => Ok(glob.compile_matcher()),
            Err(cause) => Err(cause.kind().to_string()),
        }
    }
}

impl From<&str> for ReportPaths {
    fn from(path: &str) -> Self {
        Self::One(path.to_owned())
    }
}
