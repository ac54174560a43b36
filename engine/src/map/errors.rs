//! The errors and warnings of map building.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::limits::{MAX_EXTENT, MAX_TILES, MAX_VOXELS};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MapError {
    #[error("the cloud has no points")]
    Empty,
    #[error("none of the cloud's {0} points is finite: all are NaN or infinite")]
    NothingFinite(usize),
    #[error("the cloud is {height:.0} units tall, so it seems to be in {units} and not in metres")]
    Units { height: f64, units: &'static str },
    #[error(
        "the cloud is only {0:.2} m across, which is too small for a room: its scale is wrong, or its unit is not metres"
    )]
    TooSmall(f64),
    #[error("the cloud is a flat slice, {0:.2} m thick, and not a 3D map of the room")]
    Flat(f64),
    #[error("the cloud is too sparse to show objects: it needs a point at least every 10 cm")]
    TooSparse,
    #[error("the cloud's up axis seems to be {0}, but it must be z")]
    UpAxis(&'static str),
    #[error("the cloud seems to be tilted by {0:.0} degrees, and at most 45 can be corrected")]
    Tilted(f64),
    #[error("the cloud is {0:.0} m across, and the limit is {MAX_EXTENT} m")]
    TooWide(f64),
    #[error("the map is too large: the limits are {MAX_VOXELS} points after downsampling and {MAX_TILES} tiles")]
    TooLarge,
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Detection(#[from] super::DetectionError),
}

/// A condition that makes answers less reliable, with its remedy.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum MapWarning {
    #[error("the cloud has no colour, so colour words cannot be checked; use a coloured cloud if there is one")]
    NoColour,
    #[error("no floor is visible, so heights are guessed and there are no goals; scan the floor, with z up")]
    NoFloor,
    #[error(
        "the cloud reaches {0:.1} m above its floor, and at most 4 m are used; if its unit is feet, or its scale \
         is otherwise wrong, convert it to metres"
    )]
    Tall(f64),
    #[error(
        "the room is only {0:.1} m tall and its objects are small, so its scale seems wrong, as a monocular \
         reconstruction's is; rescale it to metres"
    )]
    SmallScale(f64),
    #[error("the cloud is sparse, so objects will be missed; use a map with a point every 5 cm or closer")]
    Sparse,
    #[error("the cloud holds single-precision coordinates in steps of {0:.2} m; use doubles or a nearer origin")]
    CoarseCoordinates(f64),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the model failed: {0}")]
pub struct ModelError(String);

impl ModelError {
    /// Calls the model and converts a panic to an error, so that the command is still answered.
    pub(crate) fn catch_model_error<T, E: std::error::Error>(call: impl FnOnce() -> Result<T, E>) -> Result<T, Self> {
        let outcome = catch_unwind(AssertUnwindSafe(call)).map_err(|_| Self("it panicked".into()))?;
        outcome.map_err(|error| Self(error.to_string()))
    }
}
