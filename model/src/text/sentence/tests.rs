use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::*;

/// Test cases, one per line: sentence | main | attribute | pronoun | relation | other.
const PARSES: &str = "\
go to the chair by the window | chair | | | by | window
Robot, could you please drive over to the small trash can next to the door? | trash can | small | | next to | door
where's the tv stand | tv stand | | | |
chair near window | chair | | | near | window
take me to the leftmost bar stool in the kitchen | bar stool | leftmost in kitchen | | |
from the door go to the second sofa | sofa | second | | from | door
facing the mirror, pick the towel on the left | towel | on left | | facing | mirror
beside the bed is a black and white lamp | lamp | black white | | beside | bed
on the floor there is a green bag. it is behind the desk. | bag | green | it | on behind | floor desk
dust the bookcase opposite the piano | bookcase | | | opposite | piano
go to the wall | wall | | | |
find one of the cushions on the bench | cushions | | | on | bench
the bin is under the sink. it's small and light gray. | bin | small light gray | it | under | sink
this is an office chair with arms. placed at the end of the long table. | office chair | with arms | | at end of | table
a round table. the table is between two couches and a plant. | table | round | table | between | couches plant
a low dresser that is to the left of the bed which is blue | dresser | low | that | to left of | bed
the stove is white. there is a steel kettle on it. | stove | white | it | on | kettle
the rug is red. the sofa is green. | rug | red | | | sofa
the counter top is made of marble | counter top | of marble | | |
there are two plates on the shelf. this is the larger plate. | plates | two larger | this plate | on | shelf
when facing the piano, the second stool from the right | stool | second from right | | facing | piano
looking at the sinks the mirror on the left | mirror | on left | | looking at | sinks
face the sofa and select the table on the right | table | on right | | | sofa
face the window | window | | | |
turn on the lamp. the switch is red. | lamp | | | | switch
you are looking for the kettle by the toaster | kettle | | | by | toaster
of the two lamps, the one closer to the door | lamps | two | | closer to | door
the bigger of the rugs | rugs | bigger | | |
the object is a rolling cart in the laundry room | rolling cart | in laundry room | object | |
a chest of drawers covered with towels | chest of drawers | | | with | towels
these are coats. they hang behind the door | coats | | they | behind | door
the cat's basket | basket | cat | | |
the lamp's ontop of the t.v | lamp | | | ontop of | t.v
the stool closet to the oven | stool | | | closet to | oven
the linen closet to the left of the oven | linen closet | | | to left of | oven
it is next to the radiator | object | | it | next to | radiator";

fn join_words_with_role(sentence: &PaperSentence, expected_role: Role) -> String {
    let spans = sentence.roles.iter().filter(|(_, role)| *role == expected_role);
    spans.map(|(span, _)| &sentence.text[span.clone()]).collect::<Vec<_>>().join(" ")
}

#[test]
fn roles_match_expected_parses() {
    let parse = |line: &str| {
        let raw = line.split(" |").next().unwrap();
        let roles = [Role::Main, Role::Attribute, Role::Pronoun, Role::Relation, Role::Other];
        let parse = roles.map(|role| join_words_with_role(&parse_paper_sentence(raw), role)).join(" | ");
        format!("{raw} | {parse}").split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let mismatches: Vec<String> = PARSES.lines().filter(|line| parse(line) != *line).map(parse).collect();
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

#[test]
fn text_is_normalised_to_scanrefer_format() {
    for (raw, text) in [
        ("  The L-shaped\tsofa,by the 2-door cabinet!! ", "the l-shaped sofa , by the 2 - door cabinet ."),
        ("It’s a lamp. It isn't 1.5 m tall", "it is a lamp . it is n't 1.5 m tall ."),
        ("it 's the 'red' box .", "it is the ' red ' box ."),
        ("the big one", "This is an object . the big one ."),
        ("", "This is an object . ."),
    ] {
        assert_eq!(parse_paper_sentence(raw).text, format!("{text} . not mentioned"));
    }
}

#[test]
fn word_weight_is_divided_among_its_tokens() {
    let spans = vec![0..0, 0..3, 4..7, 7..12, 13..15, 16..19, 20..23, 24..25, 0..0];
    let maps =
        parse_paper_sentence("red armchair by the bed").compute_word_maps(&Tokens { ids: vec![0; 9], spans }).unwrap();
    assert_eq!(maps.main[..5], [0.0, 0.0, 0.5, 0.5, 0.0]);
    assert_eq!(maps.compute_referring_weights()[..9], [0.0, 1.0, 1.0, 1.0, 1.0, 0.0, -1.0, 0.0, 0.0]);
    assert!(
        parse_paper_sentence("bed").compute_word_maps(&Tokens { ids: vec![0; 256], spans: vec![0..0; 256] }).is_err()
    );
}

#[test]
fn random_text_always_has_a_main_object() {
    let words: Vec<&str> = PARSES.split(' ').chain(["'", "İ", "-", "椅子", "\0", "n't"]).collect();
    let mut rng = Pcg64Mcg::seed_from_u64(1);
    for _ in 0..500 {
        let raw: Vec<&str> = (0..rng.random_range(0..12)).map(|_| *words.choose(&mut rng).unwrap()).collect();
        assert!(!join_words_with_role(&parse_paper_sentence(&raw.join(" ")), Role::Main).is_empty(), "{raw:?}");
    }
}

#[derive(serde::Deserialize)]
struct Annotated {
    object_id: u32,
    token: Vec<String>,
    /// The token indices of each mention, and the objects that it refers to, such as "21_backpack".
    entities: Vec<(Vec<usize>, Vec<String>)>,
}

impl Annotated {
    /// Whether the main words overlap the target's tokens, and those of no other object.
    fn is_parsed_correctly(&self) -> bool {
        let letters = |word: &str| word.chars().filter(|letter| letter.is_alphanumeric()).count();
        let words = normalise::split_words(&self.token.join(" "));
        let roles = words.iter().zip(roles::assign_roles(&words)).flat_map(|(word, role)| vec![role; letters(word)]);
        let tokens = self.token.iter().enumerate().flat_map(|(index, token)| vec![index; letters(token)]);
        let main: Vec<usize> =
            tokens.zip(roles).filter(|(_, role)| *role == Some(Role::Main)).map(|(token, _)| token).collect();
        let mut overlapping =
            self.entities.iter().filter(|(tokens, _)| tokens.iter().any(|token| main.contains(token))).peekable();
        let target = format!("{}_", self.object_id);
        overlapping.peek().is_some()
            && overlapping.all(|(_, objects)| objects.iter().any(|object| object.starts_with(&target)))
    }
}

/// The rules were developed on the records at even indices. Those at odd indices are held out for this test.
#[test]
#[ignore = "needs GROUNDCAP_SHARED"]
fn main_words_of_real_sentences_name_the_target() {
    let shared = std::env::var_os("GROUNDCAP_SHARED").unwrap_or("../shared".into());
    let directory = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(shared).join("data/language");
    let file = std::fs::read(directory.join("locate3d_val_scannet_sample.json")).unwrap();
    let records: Vec<Annotated> = serde_json::from_slice(&file).unwrap();
    let correct = records.iter().skip(1).step_by(2).filter(|record| record.is_parsed_correctly()).count();
    println!("{correct} of {} correct", records.len() / 2);
    assert!(correct as f64 >= 0.93 * (records.len() / 2) as f64);
}
