use super::*;

fn read(bytes: impl AsRef<[u8]>, template: &[&str]) -> Result<Vec<Draft>, String> {
    let template = Vec::from_iter(template.iter().map(|argument| argument.to_string()));
    let drafts = read_rows(bytes.as_ref(), &template).and_then(Iterator::collect);
    drafts.map_err(|error| format!("{error:#}"))
}

fn job(name: &str, args: &[&str], memory_bytes: u64) -> Draft {
    let resources = (memory_bytes > 0).then(|| Resources { memory_bytes, ..Default::default() });
    Draft {
        traits: Default::default(),
        name: name.into(),
        args: args.iter().map(|argument| argument.to_string()).collect(),
        inputs: vec![],
        resources,
    }
}

const CLEAN: &str = "name,arg1,arg2,memory\nZürich,\"a, b\",x;y,2GB\nsecond,,\"say \"\"hi\"\"\",\n";

#[test]
fn files_as_spreadsheets_save_them_give_the_clean_files_jobs() {
    let want = || Ok(vec![job("Zürich", &["a, b", "x;y"], 2_000_000_000), job("second", &["", "say \"hi\""], 0)]);
    let utf16 = Vec::from_iter(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(read(utf16, &[]), want());
    for variant in [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace('\n', "\n\n,,,\n  \n"),
        CLEAN.replace("name,arg1,arg2,memory", "Job Name,ARG 1,Arg_2,Memory"),
        format!("Sweep of May,,,\nName,Second run\n\n{CLEAN}"),
        CLEAN.replace("second", "name,arg1,arg2,memory\nsecond"),
        "sep=;\nname;arg1;arg2;memory\nZürich;a, b;\"x;y\";2 GB\nsecond;;\"say \"\"hi\"\"\"\n".into(),
        "memory\targ2\targ1\tname\n2gb\tx;y\ta, b\tZürich\n\t\"say \"\"hi\"\"\"\t\tsecond\n".into(),
        "name | arg1 | arg2 | memory\nZürich | a, b | x;y | 2GB\nsecond | | say \"hi\" |\n".into(),
        "{\"name\":\"Zürich\",\"args\":[\"a, b\",\"x;y\"],\"memory\":\"2GB\"}\r\n\n{\"Name\":\"second\",\"args\":\"'' 'say \\\"hi\\\"'\",\"memory\":null}".into(),
    ] {
        assert_eq!(read(&variant, &[]), want(), "{variant}");
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_its_line_and_cause() {
    for (file, want) in [
        (&b""[..], "no rows"),
        (b"\n1,2\n3,4\n", "line 2: a header row is needed"),
        (b"Title\r\n\r\nname,memroy\r\n", "line 3: the column \"memroy\" means nothing"),
        (b"name,arg\na,1\nTotal\n", "line 3: it has one cell"),
        (b"```csv\nname\nalpha\n```\n", "line 4: this ends a Markdown code block"),
        (b"word\nalpha\nname\ngamma\n", "line 3 would be the header, but the 2 rows above"),
        (b"name,Name\n", "line 1: the column \"Name\" is there twice"),
        (b"name,arg\r\n\r\na,1\r\nb,1,5\r\n", "line 4: cell 3 (\"5\") is under no heading"),
        (b"name,arg\ra,1\rb,\"open\rc,2\r", "line 3: a quote is not closed"),
        (b"name\nZ\xfcrich\n", "line 2: this is not UTF-8"),
        (b"name,memory\na,512\n", "line 2: memory: \"512\" is not a size with a unit"),
        (b"name;runtime\na;1,5h\n", "line 2: runtime: \"1,5h\" is not a time"),
        (b"name, arg\na, \"x\"\n", "line 2: take out the space"),
        (b"name,arg\n../a,1\n", "line 2: job name \"../a\" is not allowed"),
        (b"name,arg\n,1\n", "line 2: job name \"\" is not allowed"),
        (b"args\nit's\n", "line 2: the args \"it's\" have a quote"),
        (b"{\"name\":\"a\"}\n{\"name\":\n", "line 2: this is not one whole JSON object"),
        (b"{\"args\":[[1]]}", "line 1: args: expected text"),
        (b"[{\"name\":\"a\"}]", "one JSON array"),
        (format!("arg\n\"{}", "x\n".repeat(MAX_ROW_BYTES)).as_bytes(), "line 2: a quote is not closed"),
    ] {
        let message = read(file, &[]).unwrap_err();
        assert!(message.contains(want), "{message} should say {want}");
    }
}

#[test]
fn values_reach_the_arguments_as_they_were_written() {
    let template = ["--rate={Learning rate}", "{name}-{n}", "{ print $1 }"];
    let want = || Ok(vec![job("a", &["--rate=1.10", "a-0", "{ print $1 }", "C:\\x", "#1", "$HOME", "two words"], 0)]);
    assert_eq!(read("name,learning_rate,args\na,1.10,C:\\x #1 $HOME 'two words'\n", &template), want());
    assert_eq!(read(r#"{"name":"a","learning-rate":1.10,"args":"C:\\x #1 $HOME \"two words\""}"#, &template), want());
}
