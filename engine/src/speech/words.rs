//! Tokenisation and the shared word lists. Lists are spelled without apostrophes.

use unicode_normalization::UnicodeNormalization;

/// A list of words, or of phrases whose words are joined by underscores.
#[derive(Clone, Copy)]
pub struct WordList(&'static str);

impl WordList {
    pub const fn new(entries: &'static str) -> Self {
        Self(entries)
    }

    pub fn contains(self, word: &str) -> bool {
        self.0.split_ascii_whitespace().any(|entry| matches_entry(word, entry))
    }

    /// Returns the word count of the longest entry that `words` start with.
    pub fn match_prefix(self, words: &[String]) -> Option<usize> {
        let initial = words.first()?.bytes().next();
        let entries = self.0.split_ascii_whitespace().filter(|entry| entry.bytes().next() == initial);
        entries.filter_map(|entry| match_parts(words.iter(), entry.split('_'))).max()
    }

    /// Returns the word count of the longest entry that `words` end with.
    pub fn match_suffix(self, words: &[String]) -> Option<usize> {
        self.0.split_ascii_whitespace().filter_map(|entry| match_parts(words.iter().rev(), entry.rsplit('_'))).max()
    }

    /// Returns the range of the first entry within `words`.
    pub fn find(self, words: &[String]) -> Option<std::ops::Range<usize>> {
        (0..words.len()).find_map(|start| Some(start..start + self.match_prefix(&words[start..])?))
    }

    /// Returns whether `words` consist of one or more entries.
    pub fn covers(self, words: &[String]) -> bool {
        self.match_prefix(words).is_some_and(|length| length == words.len() || self.covers(&words[length..]))
    }
}

/// Returns the number of `parts` if `words` start with all of them.
fn match_parts<'a>(
    mut words: impl Iterator<Item = &'a String>,
    mut parts: impl Iterator<Item = &'a str>,
) -> Option<usize> {
    parts.try_fold(0, |count, part| matches_entry(words.next()?, part).then_some(count + 1))
}

fn matches_entry(word: &str, entry: &str) -> bool {
    word.bytes().filter(|&byte| byte != b'\'').eq(entry.bytes())
}

pub const HESITATIONS: WordList = WordList("uh uhh um umm uhm er erm ah eh hm hmm mm mhm please kindly");
pub const OPENERS: WordList = WordList(
    "hey hi hello yo ok okay alright all_right right_then right_now so well now oh and then just also next like yes \
     yeah sure sorry excuse_me good_morning thanks thank_you go_ahead_and lets can_you could_you would_you will_you may_you listen \
     i_want_you_to i_need_you_to id_like_you_to i_would_like_you_to try_to quickly slowly carefully i_want_to \
     id_like_to you_need_to you_have_to you_must you_should i_mean i_meant",
);
pub const CLOSERS: WordList = WordList(
    "thanks thank_you thank_you_very_much now right_now right_away for_me ok okay will_you would_you quickly slowly \
     and_stop and_stop_there and_then_stop then_stop and_wait and_wait_there and_stay_there",
);
pub const STOPS: WordList = WordList(
    "stop stopp stopped halt freeze cancel abort pause wait whoa woah estop hold_on hold_it hold_still hang_on \
     never_mind nevermind forget_it stand_still stay_still stay_there stay_here stay_put stay_where \
     stay_right_there stay_right_here stay_right_where remain_where hold_position hold_your_position \
     standby stand_by_for forget_that scratch_that strike_that ignore_that disregard belay take_that_back \
     take_it_back changed_my_mind",
);
/// Recognition errors for "to". They are accepted only before an article, and not in "move two chairs".
pub const MISHEARD_TO: WordList = WordList("two too");
pub const SEARCHES: WordList = WordList(
    "find find_me locate show show_me look_for look_at search_for search point_to point_at point_out highlight identify \
     describe select where_is were_is wheres where_are where_can_i_find tell_me_where do_you_know_where which_is \
     is_there are_there do_you_see see im_looking_for i_am_looking_for i_need i_want which_one_is help_me_find pick \
     choose",
);
/// Verbs that request a task other than search or navigation.
pub const TASKS: WordList = WordList(
    "bring bring_me fetch get_me give give_me hand_me pass_me take carry grab grasp catch pick_up lift put place set \
     drop leave release throw push pull open close shut switch turn_on turn_off plug unplug press clean wash wipe \
     empty fill pour water check inspect watch follow tell say read call play sit lie charge dock remove enter hold eat drink help",
);
pub const QUESTION_WORDS: WordList = WordList(
    "is are was were isnt arent does did do_you do_i do_we has have_you what whats why how who whos whose which \
     when_will when_did when_is can_i may_i should_i shall_i",
);
pub const AFFIRMATIONS: WordList = WordList(
    "yes yeah yep yup sure correct exactly affirmative indeed of_course thats_right thats_correct thats_it \
     thats_the_one that_is_right that_is_correct that_is_it that_is_the_one go_ahead go_there do_it i_do",
);
pub const INVENTORY_QUESTIONS: WordList = WordList(
    "what_do_you_see what_can_you_see what_you_see what_you_can_see what_are_you_seeing what_is_around whats_around \
     what_is_here whats_here what_is_in_the_room whats_in_the_room what_is_in_this_room whats_in_this_room \
     what_objects look_around describe_the_room describe_the_scene describe_your_surroundings list_the_objects",
);
pub const NEGATIONS: WordList = WordList(
    "no nope nah not dont never cannot cant wont shouldnt mustnt didnt doesnt neednt avoid avoiding without stay_away keep_away",
);
/// Words that make a command conditional, deferred or retracted.
pub const RESERVATIONS: WordList = WordList(
    "if unless when whenever once after before until while later soon tomorrow tonight yesterday today minute minutes \
     seconds hour hours oclock noon midnight am pm a_m p_m morning afternoon evening at_night week next_time every \
     monday tuesday wednesday thursday friday saturday sunday signal command maybe perhaps or but except other_than \
     actually instead kidding joking said says means",
);
/// Nouns of small talk and of figures of speech, such as "go to sleep".
pub const ABSTRACT_NOUNS: WordList = WordList(
    "day weather time help video name joke question moment lot point topic trouble problem subtitles community \
     sleep hell town",
);
pub const PRONOUNS: WordList = WordList("i im ive id me we us you yourself him her it them here there");
pub const ARTICLES: WordList = WordList("the a an any some my your our");
pub const RELATIONS: WordList = WordList(
    "by near nearest closest next close beside on under underneath beneath in inside behind between against opposite \
     across with above below of from",
);
/// The prepositions that are not among [`RELATIONS`].
pub const PREPOSITIONS: WordList = WordList(
    "at to into onto over atop along alongside around among amid toward towards past beyond outside within off up down",
);
pub const DETERMINERS: WordList = WordList("the a an any this that these those my your our his her their some");
pub const INDEFINITES: WordList = WordList("a an any some");
pub const COPULAS: WordList = WordList("is was are were looks needs has isnt");
pub const LOCATIVES: WordList = WordList(
    "by near next beside on under in at behind between against opposite close closest nearest with above below",
);
/// Words that mark a phrase as a description, regardless of its nouns.
pub const DESCRIPTION_MARKERS: WordList = WordList(
    "near next_to beside under below above behind between opposite close_to on_top_of in_front_of on_the in_the by_the \
     this_is_the this_is_a this_is_an it_is_the there_is_a there_is_an something_to somewhere_to",
);
/// Words that give a description an explicit viewpoint.
pub const VIEWPOINTS: WordList = WordList("facing as_you when_you if_you standing entering");
pub const SIDES: WordList = WordList("left right middle centre center corner end front back wall room");
pub const COLOURS: WordList =
    WordList("red orange yellow green blue purple pink brown beige black white grey gray silver golden dark tan cream");
const ADJECTIVES: WordList = WordList(
    "big large small little tall short long low high wide narrow round square old new wooden wood metal plastic \
     leather glass fabric light",
);
/// Directions and parts of a room or of an object. They are not in the object map.
pub const ROOM_PARTS: WordList = WordList(
    "left right middle centre center corner end side hand edge top front back far other opposite wall walls floor \
     ground ceiling room",
);
pub const ROOMS: WordList =
    WordList("kitchen bedroom bathroom office lounge lobby hall hallway corridor garage living dining");

/// The soft hyphen and the zero-width characters, which can occur inside a word.
const INVISIBLE_CHARACTERS: [char; 6] = ['\u{ad}', '\u{200b}', '\u{200c}', '\u{200d}', '\u{2060}', '\u{feff}'];

pub fn is_adjective(word: &str) -> bool {
    COLOURS.contains(word) || ADJECTIVES.contains(word)
}

pub fn normalise_text(text: &str) -> String {
    let text = text.replace(['’', '‘', '`', '´', 'ʼ'], "'").replace(INVISIBLE_CHARACTERS, "");
    // NFKC comes first, as it maps some characters without case to capitals.
    text.nfkc().collect::<String>().to_lowercase()
}

pub fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '\''
}

/// Returns lower-case words, without punctuation.
pub fn split_words(text: &str) -> Vec<String> {
    let text = normalise_text(text);
    let words = text.split(|character| !is_word_character(character)).map(|word| word.trim_matches('\''));
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}
