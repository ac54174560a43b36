//! Commands and descriptions. Each is sampled as a [`phrase::Phrase`], verified against the room, and then realised as
//! text.

mod commands;
mod conditions;
mod descriptions;
mod facts;
mod nouns;
mod phrase;
mod speech;
#[cfg(test)]
mod tests;
mod wording;

pub use commands::{Command, sample_annotated_commands, sample_commands};
pub use descriptions::{describe_object, list_true_facts};
pub use facts::{Facts, Truth};
pub use nouns::{build_thesaurus, sample_label, sample_open_class};
pub use phrase::Matches;
