//! Errors from reading and writing files.

use std::io;
use std::path::PathBuf;

use groundcap_scene::messages::CdrError;
use groundcap_scene::records::LayoutError;

#[derive(Debug, thiserror::Error)]
#[error("{path}: {kind}")]
pub struct Error {
    pub path: PathBuf,
    pub kind: ErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub enum ErrorKind {
    #[error(transparent)]
    Io(io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("the file is truncated: it holds less data than its header declares")]
    Truncated,
    #[error(
        "not a PLY file (the first line is not \"ply\"); the supported scan formats are .ply, .pcd, .las, .laz, .glb, \
         .gltf, .npy and text (.xyz, .pts, .txt, .csv)"
    )]
    NotPly,
    #[error("malformed header: {0}")]
    Header(String),
    #[error("line {line_number}: {reason}")]
    Line { line_number: usize, reason: String },
    #[error("the compressed data is corrupt or truncated")]
    Compression,
    #[error("a face references vertex {index}, but the vertex count is {vertex_count}")]
    VertexIndex { index: f64, vertex_count: usize },
    #[error("the mesh has a vertex whose position is not finite")]
    NonFiniteVertex,
    #[error("not UTF-8 text; save the file as UTF-8")]
    NotText,
    #[error("the text, chunk or message exceeds the limit of {0} bytes")]
    TooLarge(u64),
    #[error("invalid LAS file: {0}")]
    Las(String),
    #[error("invalid glTF file: {0}")]
    Gltf(String),
    #[error(
        "the required glTF extension {0:.80} is not supported; export the file again without mesh compression \
         (Draco, meshopt) or instancing, and with JPEG or PNG textures"
    )]
    GltfExtension(String),
    #[error("cannot read the referenced file {path}: {cause}")]
    ReferencedFile { path: PathBuf, cause: io::Error },
    #[error("{0}; expected a numeric array with one row per point: x, y, z and optionally red, green, blue")]
    Array(String),
    #[error("no line holds three numbers; expected one point per line: x, y, z and optionally red, green, blue")]
    NoPointRows,
    #[error(
        "the colour is ambiguous: red, green and blue could start at column {0} or at column {1} (x is column 1); \
         name the columns (a header line, or a structured array), or keep only x, y, z, red, green, blue"
    )]
    AmbiguousColour(usize, usize),
    #[error("detection {number}: {cause}; expected label, center and size, and optionally yaw and score")]
    Detection { number: usize, cause: serde_json::Error },
    #[error("not a bag: the file is neither MCAP nor SQLite")]
    NotABag,
    #[error("not a bag: the directory has no .mcap or .db3 file")]
    NoBagFiles,
    #[error("this is a ROS 1 bag; convert it with rosbags-convert, from the Python package rosbags")]
    Ros1Bag,
    #[error("corrupt MCAP record ({0}); `mcap recover` can extract the other records")]
    Record(String),
    #[error("unsupported chunk compression {0:.20?}, expected zstd or lz4")]
    UnknownCompression(String),
    #[error("invalid SQLite bag: {0}")]
    Sqlite(rusqlite::Error),
    #[error("no definition of the message type {0}")]
    NoSchema(String),
    #[error("the file has parameters for {0} in several namespaces; select one with --namespace")]
    AmbiguousNamespace(String),
    #[error("the file has no ros__parameters under the key /** or {0}")]
    NoParameters(String),
    #[error("the command also reads or writes this file; choose another output path")]
    InUse,
    #[error("the output path exists and is not a regular file")]
    NotAFile,
    #[error(transparent)]
    Cdr(#[from] CdrError),
    #[error(transparent)]
    Yaml(#[from] serde_norway::Error),
    #[error(transparent)]
    Layout(#[from] LayoutError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl From<groundcap_fs::Error> for Error {
    fn from(error: groundcap_fs::Error) -> Self {
        Self { path: error.path, kind: ErrorKind::Io(error.cause) }
    }
}

impl From<io::Error> for ErrorKind {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Truncated } else { Self::Io(error) }
    }
}

impl From<rusqlite::Error> for ErrorKind {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}
