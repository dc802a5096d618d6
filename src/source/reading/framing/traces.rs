//! Telling the lines of Java's, Python's and Go's stack traces from those that begin a log's next record.

/// How many lines an exception's message may have before its frames.
const MAX_MESSAGE_LINES: u8 = 50;
const TRACEBACK: &[u8] = b"Traceback (most recent call last):";
/// The lines that come between tracebacks, or before a stack that has no exception.
const PYTHON_CHAINS: [&[u8]; 4] = [
    br#"""""#,
    b"Stack (most recent call last):",
    b"During handling of the above exception, another exception occurred:",
    b"The above exception was the direct cause of the following exception:",
];

/// The further lines of SQLAlchemy's and PostgreSQL's messages.
const DATABASE_DETAILS: [&str; 5] =
    ["[SQL: ", "[parameters: ", "(Background on this error", "DETAIL: ", "HINT: "];

/// The part of a trace that a record has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Trace {
    #[default]
    None,
    /// The line with the time, which `java.util.logging` prints above that with the level.
    JavaHeading,
    /// With the lines that the message has had.
    JavaMessage(u8),
    JavaFrames,
    PythonFrames,
    PythonMessage,
    Go,
}

/// Whether a line continues the record, and where that then is. `None` if the language has no such line.
type Verdict = Option<(bool, Trace)>;

#[derive(Clone, Copy, Default)]
pub(super) struct Languages {
    java: bool,
    python: bool,
    go: bool,
}

impl Languages {
    /// `None` unless the text names only languages.
    pub fn parse(text: &str) -> Option<Self> {
        let mut languages = None::<Self>;
        for word in text.split([' ', '\t', ',']).filter(|word| !word.is_empty()) {
            let Self { java, python, go } = languages.get_or_insert_default();
            *match &*word.to_ascii_lowercase() {
                "java" => java,
                "python" => python,
                "go" => go,
                _ => return None,
            } = true;
        }
        languages
    }

    #[inline]
    pub fn continues(self, trace: &mut Trace, line: &[u8]) -> bool {
        if let None | Some(b' ' | b'\t') = line.first() {
            if self.java
                && matches!(line.trim_ascii_start(), [b'a', b't', b' ', ..] | [b'.', b'.', b'.', b' ', ..])
            {
                *trace = Trace::JavaFrames;
            }
            if self.java && line.trim_ascii_start().starts_with(b"Suppressed: ") {
                *trace = Trace::JavaMessage(0);
            }
            return true;
        }
        let verdict = self.python.then(|| python(*trace, line)).flatten();
        let verdict = verdict.or_else(|| self.go.then(|| go(*trace, line))?);
        let verdict = verdict.or_else(|| self.java.then(|| java(*trace, line))?);
        let continues;
        (continues, *trace) = verdict.unwrap_or_default();
        continues
    }
}

fn java(trace: Trace, line: &[u8]) -> Verdict {
    let message = Trace::JavaMessage(0);
    match trace {
        Trace::JavaHeading if exception_name(line).is_some() => Some((true, Trace::None)),
        _ if matches!(line, [b'A'..=b'Z', _, _, b' ', _, b'0'..=b'9', b',', b' ', ..]) => {
            Some((false, Trace::JavaHeading))
        }
        Trace::JavaMessage(_) if line.iter().all(|byte| b"{}[],".contains(byte)) => Some((true, trace)),
        _ if is_log_line(line) => None,
        _ if line.starts_with(b"Caused by: ") || line.starts_with(b"Wrapped by: ") => Some((true, message)),
        _ if line.starts_with(b"Exception in thread \"") => Some((false, message)),
        // A logger prints it below its own line. After frames it is the next `printStackTrace`.
        _ if is_java_exception(line) => Some((trace != Trace::JavaFrames, message)),
        Trace::JavaMessage(lines) if lines < MAX_MESSAGE_LINES => Some((true, Trace::JavaMessage(lines + 1))),
        _ => None,
    }
}

/// Whether it begins as logs do, with a time, a level or JSON. An exception need not have frames, so its message
/// must end there.
fn is_log_line(line: &[u8]) -> bool {
    const WORDS: &str =
        "TRACE DEBUG INFO WARN WARNING ERROR SEVERE FATAL Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec";
    let word = || leading(line, |byte| byte.is_ascii_alphabetic());
    matches!(line, [b'0'..=b'9' | b'[' | b'{' | b'\x1b', ..] | [b'A'..=b'Z', b'0'..=b'9', ..])
        || line[0].is_ascii_uppercase() && WORDS.split(' ').any(|known| known.as_bytes() == word())
}

/// Such as `java.io.IOException: …` or `feign.FeignException$NotFound`.
fn is_java_exception(line: &[u8]) -> bool {
    let Some(class) = exception_name(line).filter(|class| class.contains(&b'.')) else { return false };
    let endings = [&b"Exception"[..], b"Error", b"Throwable"];
    class.split(|byte| *byte == b'$').any(|name| endings.iter().any(|ending| name.ends_with(ending)))
}

/// The qualified name that the line begins with, if only a colon and a message follow.
fn exception_name(line: &[u8]) -> Option<&[u8]> {
    let name = leading(line, |byte| byte.is_ascii_alphanumeric() || b"._$<>".contains(&byte));
    let is_name = name.first().is_some_and(|first| !first.is_ascii_digit());
    (is_name && matches!(line[name.len()..], [] | [b':'] | [b':', b' ', ..])).then_some(name)
}

fn python(trace: Trace, line: &[u8]) -> Verdict {
    match trace {
        _ if line.ends_with(TRACEBACK) => {
            Some((line == TRACEBACK && trace != Trace::PythonMessage, Trace::PythonFrames))
        }
        _ if PYTHON_CHAINS.contains(&line) => Some((true, Trace::None)),
        Trace::PythonMessage if DATABASE_DETAILS.iter().any(|start| line.starts_with(start.as_bytes())) => {
            Some((true, trace))
        }
        Trace::PythonFrames if exception_name(line).is_some() => Some((true, Trace::PythonMessage)),
        _ => None,
    }
}

fn go(trace: Trace, line: &[u8]) -> Verdict {
    let begins = |starts: &[&str]| starts.iter().any(|start| line.starts_with(start.as_bytes()));
    let is_goroutine = || begins(&["goroutine "]) && line.ends_with(b"]:");
    let is_call = || line.ends_with(b")") && leading(line, |byte| byte != b' ').contains(&b'(');
    let is_register =
        || leading(line, |byte| byte.is_ascii_alphanumeric()).len() < 7 && line.get(6..9) == Some(b" 0x");
    let inner = ["created by ", "[signal ", "runtime stack:", "PC=0x", "exit status ", "...", "-----"];
    match trace {
        _ if !line[0].is_ascii_alphabetic() && trace != Trace::Go => None,
        _ if begins(&["panic: ", "fatal error: ", "SIGQUIT: ", "SIGSEGV: ", "SIGABRT: "]) => {
            Some((false, Trace::Go))
        }
        _ if is_goroutine() => Some((true, Trace::Go)),
        Trace::Go if begins(&inner) || is_register() || is_call() && !is_log_line(line) => {
            Some((true, Trace::Go))
        }
        _ => None,
    }
}

fn leading(line: &[u8], is_wanted: impl Fn(u8) -> bool) -> &[u8] {
    &line[..line.iter().take_while(|byte| is_wanted(**byte)).count()]
}
