//! A request is routed by the end of its path. So the master URL may have any prefix, and clients that remember the
//! URLs of the BOINC server that Muster has replaced still arrive.

use axum::http::Uri;

pub fn local(uri: &Uri) -> Option<Uri> {
    let (folder, name) = uri.path().rsplit_once('/')?;
    let path = match (folder.rsplit('/').next()?, name) {
        (folder @ ("download" | "stats"), _) => format!("/{folder}/{name}"),
        (_, "cgi" | "fcgi") => "/scheduler".into(),
        (_, "fcgi_file_upload_handler") => "/file_upload_handler".into(),
        _ if folder.is_empty() => return None,
        _ => format!("/{name}"),
    };
    uri.query().map_or(path.clone(), |query| format!("{path}?{query}")).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_path_counts() {
        for (path, want) in [
            ("/scheduler", "/scheduler"),
            ("/lab/", "/"),
            ("/lab//lookup_account.php?a=/b", "/lookup_account.php?a=/b"),
            ("/lab_cgi/cgi", "/scheduler"),
            ("/a/b/download/00?p", "/download/00?p"),
            ("/lab/stats/user.gz", "/stats/user.gz"),
        ] {
            assert_eq!(local(&path.parse().unwrap()).map_or(path.into(), |uri| uri.to_string()), want);
        }
    }
}
