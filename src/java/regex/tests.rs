//! The tables hold what OpenJDK 17 gives.

use super::*;

/// A pattern, a text, that text with each match marked, and whether the whole of it matches.
const MATCHES: &[(&str, &str, &str, bool)] = &[
    (r"\d+", "12 ٣4", "<12> ٣<4>", false),
    (r"\w+", "año_1", "<a>ñ<o_1>", false),
    (r"\s", "a bÂ\u{a0}c\u{b}d", "a< >bÂ\u{a0}c<\u{b}>d", false),
    (r"\h+", "a \tb\u{a0}f", "a< \t>b<\u{a0}>f", false),
    (r"\v", "a\u{b}b\nc", "a<\u{b}>b<\n>c", false),
    (r"\p{Alpha}+", "añb", "<a>ñ<b>", false),
    (r"(?U)\w+", "año ٣", "<año> <٣>", false),
    (r"\p{IsAlphabetic}+", "añb 1", "<añb> 1", false),
    (r"\p{Punct}", "a$b¿_", "a<$>b¿<_>", false),
    (r"\p{Lu}\P{L}", "É1 e1", "<É1> e1", false),
    (r"\p{IsHan}+", "a日志b", "a<日志>b", false),
    (r"\p{InCJKUnifiedIdeographs}", "a日", "a<日>", false),
    (r"\p{javaWhitespace}", "a b\u{a0}c", "a< >b\u{a0}c", false),
    (r"[\u4e00-\u9fa5]+", "a日志b", "a<日志>b", false),
    (r"\uD83D\uDE00", "a😀", "a<😀>", false),
    (r"\Qa.b*\E+", "a.b** axb", "<a.b**> axb", false),
    (r"\\Q.", r"\Qx", r"<\Qx>", true),
    (r"[\Q]-^\E]", "a]-^", "a<]><-><^>", false),
    ("a$", "a\n", "<a>\n", false),
    ("a$", "a\r\n", "<a>\r\n", false),
    ("a$", "a\n\n", "a\n\n", false),
    ("a$", "ba", "b<a>", false),
    ("$", "a\r\n", "a<>\r\n<>", false),
    (r"a\Z", "a\u{2028}", "<a>\u{2028}", false),
    (r"a\z", "a\n", "a\n", false),
    ("(?m)^", "a\r\nb\rc\n", "<>a\r\n<>b\r<>c\n", false),
    ("(?m)^", "", "", false),
    ("(?m)$", "a\r\nb\n", "a<>\r\nb<>\n<>", false),
    ("(?md)^.|$", "a\rb\nc", "<a>\rb<>\n<c><>", false),
    ("^.*$", "", "<>", true),
    (".+", "a\rb\u{85}c", "<a>\r<b>\u{85}<c>", false),
    ("(?s).+", "a\nb", "<a\nb>", true),
    (r"\R", "a\r\nb\n", "a<\r\n>b<\n>", false),
    ("(?i)é|k", "É é K \u{212a}", "É <é> <K> \u{212a}", false),
    ("(?iu)é", "É é", "<É> <é>", false),
    ("(?i)[^a-c]", "aBdE", "aB<d><E>", false),
    (r"(?i)\p{Lower}", "aB1", "<a><B>1", false),
    ("(a(?i)b)c", "aBc aBC", "<aBc> aBC", false),
    ("(?i:a)b|c", "Ab AB C", "<Ab> AB C", false),
    ("a(?i)b|c", "C", "<C>", true),
    (r"(?x) a \  b # c", "a b", "<a b>", true),
    ("(?x)[a b]", "a b", "<a> <b>", false),
    ("[a-z&&[^aeiou]]+", "hello", "<h>e<ll>o", false),
    ("[^a[b]]", "abc", "ab<c>", false),
    ("[]a]", "a]b", "<a><]>b", false),
    ("[^]a]", "a]b", "a]<b>", false),
    (r"[\w-.]+", "a-b.c d", "<a-b.c> <d>", false),
    ("[a-]", "a-b", "<a><->b", false),
    ("[+--]", "+,-.", "<+><,><->.", false),
    ("[a~~b]", "~", "<~>", true),
    ("[[:alpha:]]", "b:a", "b<:><a>", false),
    (r"[\D&&\S]", "1 a", "1 <a>", false),
    (r"\<a\>", "<a> a", "<<a>> a", false),
    ("a}]", "a}]", "<a}]>", true),
    (r"\0101\x42\x{43}\cA\e", "ABC\u{1}\u{1b}", "<ABC\u{1}\u{1b}>", true),
    ("a*", "baaac", "<>b<aaa><>c<>", false),
    ("", "aé", "<>a<>é<>", false),
    ("a*+a", "aaa", "aaa", false),
    ("a++b", "aab", "<aab>", true),
    ("(?>a|ab)c", "abc ac", "abc <ac>", false),
    ("a{2,3}?", "aaaaa", "<aa><aa>a", false),
    (r"(a)\1", "aa a", "<aa> a", false),
    (r"(a)\11", "aa1", "<aa1>", true),
    (r"(?i)(a)\1", "aA", "<aA>", true),
    (r"(?<x>a)(b)\k<x>\2", "abab", "<abab>", true),
    ("(?<=a|bc)d", "ad bcd cd", "a<d> bc<d> cd", false),
    ("(?<=a{1,3})b", "aab b", "aa<b> b", false),
    ("^(?!DEBUG).*", "INFO x", "<INFO x>", true),
    (r"\bé\b", "é aé", "<é> aé", false),
    (r"\Ga", "aaba", "<a><a>ba", false),
    ("a|ab", "ab", "<a>b", true),
    ("^*a", "a", "<a>", true),
];

/// A pattern, a text, a replacement and the result.
const REPLACEMENTS: &[(&str, &str, &str, &str)] = &[
    (r"(\w+)@(\w+)", "a@b", "$2 at $1", "b at a"),
    ("(a)", "a", "$11", "a1"),
    ("(?<n>a)|b", "ab", "[${n}]", "[a][]"),
    ("a", "a", r"\$\\\n", r"$\n"),
    ("(a)", "a", "$1x", "ax"),
];

const REFUSED: &[&str] = &[
    "*.log",
    "a**",
    "(a",
    "a)",
    "[a",
    "[]",
    "a{",
    r#"{"a""#,
    "a{2,1}",
    "a{,2}",
    "[b-a]",
    r"[a-\d]",
    r"\y",
    r"\",
    r"\xg",
    r"\p{Nope}",
    "(?P<n>a)",
    "(?<a_b>x)",
    "(?<a>x)(?<a>y)",
    r"\k<n>",
    r"[\b]",
    r"\08",
];

fn replace(pattern: &str, text: &[u8], with: &str) -> Vec<u8> {
    let regex = Regex::new(pattern).unwrap();
    regex
        .replace_all(text, &Replacement::new(with, &regex).unwrap())
        .unwrap()
        .unwrap_or_else(|| text.to_vec())
}

#[test]
fn patterns_match_what_they_match_in_java() {
    for (pattern, text, marked, whole) in MATCHES {
        assert_eq!(
            String::from_utf8(replace(pattern, text.as_bytes(), "<$0>")).unwrap(),
            *marked,
            "{pattern}"
        );
        let regex = Regex::new(pattern).unwrap();
        assert_eq!((regex.find(text), regex.matches(text)), (Ok(marked != text), Ok(*whole)), "{pattern}");
    }
}

#[test]
fn replacements_expand_as_in_java() {
    for (pattern, text, with, result) in REPLACEMENTS {
        assert_eq!(replace(pattern, text.as_bytes(), with), result.as_bytes(), "{with}");
    }
    for with in ["$", "$x", "$2", "${m}", "${n", "\\"] {
        assert!(Replacement::new(with, &Regex::new("(?<n>a)").unwrap()).is_err(), "{with}");
    }
}

#[test]
fn what_java_refuses_is_refused() {
    for pattern in REFUSED {
        assert!(Regex::new(pattern).is_err(), "{pattern}");
    }
    assert!(Regex::new("*.log").unwrap_err().to_string().contains("write `.*`"));
}

#[test]
fn deep_and_huge_patterns_are_refused() {
    for pattern in ["(".repeat(50_000), "[".repeat(50_000), "((a{1000}){1000}){1000}".into()] {
        assert!(Regex::new(&pattern).is_err());
    }
}

#[test]
fn bytes_that_are_not_utf8_match_as_characters_and_stay_as_they_are() {
    let text = b"\xff\xe2\x82 id=\xe9t\xe9; \xc3\xa9\xf0";
    assert_eq!(replace("id=(.*);", text, "[$1]"), b"\xff\xe2\x82 [\xe9t\xe9] \xc3\xa9\xf0");
    assert_eq!(replace(r"[^\x00-\x7f]", text, "?"), b"?? id=?t?; ??");
    assert_eq!(replace("(?<=(...)); ", text, "$1"), b"\xff\xe2\x82 id=\xe9t\xe9\xe9t\xe9\xc3\xa9\xf0");
    assert_eq!(Regex::new("=(.)(x)?").unwrap().groups(text).unwrap().unwrap().get(1), Some(&b"\xe9"[..]));
}

#[test]
fn giving_up_is_not_a_miss() {
    let regex = Regex::new(r"^(?:(a)|\1b)*(?!a)c").unwrap();
    assert_eq!(regex.find("a".repeat(1_100_000) + "c"), Err(TooComplex::Backtracking));
}

#[test]
fn nested_repeats_need_no_backtracking() {
    assert_eq!(Regex::new(r"^(a+)+\b$").unwrap().find("a".repeat(5000) + "!"), Ok(false));
}

#[test]
fn splitting_gives_the_pieces() {
    assert_eq!(Regex::new(r"\s*,\s*").unwrap().split("a , b,,c,").unwrap(), ["a", "b", "c"]);
}

#[test]
fn skipping_to_line_starts_changes_no_match() {
    let leads =
        [".*", ".+", ".*?", "(.*)", "(?=.*a)", "(?=.*a)(?=.*b)", "(?=.*a)b", "(?!.*a)", "(.*)?", "(?>.*?)"];
    let more = ["(?:.*a|b)", "(?:.*a|.*b)", "(?=.*a).*", ".{2,}", ".{0,2}", "(?:(?=.*a))b", "(?=(?=.*a)b)"];
    let tails = ["", "$", "(?<!a)", "b(?!a)", "(?<=^a)", r"(b?)\1(?!a)", r"\G(?!c)", "(?!a)|b"];
    let (mut rng, mut skipping) = (fastrand::Rng::with_seed(1), 0);
    for (lead, tail) in leads.iter().chain(&more).flat_map(|lead| tails.map(|tail| (lead, tail))) {
        let pattern = format!("{}{lead}{tail}", ["", "", "(?s)", "(?d)"][rng.usize(..4)]);
        let translated = translate(&pattern, Subject::AnyText).unwrap().0;
        let starts = starts::Starts::of(&translated);
        if starts == starts::Starts::Anywhere {
            continue;
        }
        skipping += 1;
        let (engine, plain) =
            (Engine::new(&translated).unwrap(), fancy_regex::Regex::new(&translated).unwrap());
        for _ in 0..25 {
            let text: String = (0..rng.usize(..7))
                .filter_map(|_| rng.choice(['a', 'b', 'c', '\n', '\r', '\u{85}']))
                .collect();
            let from = text.floor_char_boundary(rng.usize(..3));
            let found = engine.search(&text, from, true, &mut Spans::new(), &Budget::new(text.len()));
            let expected = plain.find_from_pos(&text, from).unwrap().map(|found| found.range());
            assert_eq!(found, Ok(expected), "{pattern} on {text:?} from {from}");
        }
    }
    assert!(skipping > 30, "{skipping}");
}

/// How the search for all matches ends, on a budget of `steps` and of `millis` of processor time.
fn search_all(pattern: &str, text: &str, steps: u64, millis: u64) -> Result<(), TooComplex> {
    let budget = Budget::with_limits(text.len(), steps, std::time::Duration::from_millis(millis));
    let (engine, mut from) = (Engine::new(pattern).unwrap(), 0);
    while let Some(found) = engine.search(text, from, false, &mut Spans::new(), &budget)? {
        from = found.end;
    }
    Ok(())
}

#[test]
fn every_kind_of_slow_search_runs_out_of_its_budget() {
    let text = "A".repeat(1 << 20);
    // A scan within each step, a scan for each match, and a comparison within each step.
    for pattern in ["A(?=.*x)(?!y)", ".*[^A-Z]|[A-Z]", r"(?i)(A{99}A{0,500000})\1x"] {
        assert_eq!(search_all(pattern, &text, u64::MAX, 20), Err(TooComplex::Time), "{pattern}");
    }
    // The steps of all searches add up.
    assert_eq!(search_all("(?<!x)A", &text[..1000], 999, 60_000), Err(TooComplex::Backtracking));
    assert_eq!(search_all("(?<!x)A", &text[..1000], 20_000, 60_000), Ok(()));
}
