//! Git treats a checkout's files as it does in the user's repository, whatever kind that is.

use super::*;

const COMMIT_ALL: &str = "git add --all; git commit -qm two";
const PUBLISHED: &str = "git diff --name-status HEAD jobledger/fix";

/// Replaces the repository by a clone of it, made with `options`.
fn cloned(options: &str) -> String {
    format!(
        "mkdir d; echo x > d/x; git add d; git commit -qm d; git config uploadpack.allowFilter true
        mv .git .home/origin; rm -r a d .gitignore
        git clone -q {options} \"file://$PWD/.home/origin\" .home/clone; cp -R .home/clone/. .; rm -rf .home/clone"
    )
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_sparse_partial_or_shallow_clone_gives_a_whole_checkout() {
    for options in
        ["--filter=blob:none --sparse", "--filter=tree:0 --sparse", "--depth 1 --filter=blob:none --sparse"]
    {
        let project = repository(&cloned(options));
        run_script(&project, &format!("cp d/x a; {COMMIT_ALL}")).exits(0);
        assert_eq!(sh(&project, PUBLISHED), "M\ta\n", "{options}");
    }
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn files_that_cannot_be_fetched_refuse_the_run_before_it_is_recorded() {
    let project = repository(&format!("{}; rm -rf .home/origin", cloned("--filter=blob:none --sparse")));
    run_script(&project, "true").exits(2);
    project.fails("replay fix", 2, "unknown-run");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn the_users_excludes_attributes_filters_and_line_endings_hold() {
    let project = repository(
        "mkdir -p .git/info .home/xdg/git; echo .env > .git/info/exclude; echo '*.swp' > .home/xdg/git/ignore
        echo 'loud filter=upper' > .git/info/attributes; echo 'also filter=upper' > .home/xdg/git/attributes
        git config filter.upper.clean 'tr a-z A-Z'; git config core.autocrlf input",
    );
    let files = "echo key > .env; touch a.swp; echo hi | tee loud > also; printf 'x\\r\\n' > dos";
    let run = run_script(&project, &format!("{files}; {COMMIT_ALL}")).exits(0).json();
    assert_eq!(run["worktree"]["uncommitted"], json!(null));
    assert_eq!(sh(&project, PUBLISHED), "A\talso\nA\tdos\nA\tloud\n");
    assert_eq!(
        sh(&project, "git show jobledger/fix:also jobledger/fix:dos jobledger/fix:loud"),
        "HI\nx\nHI\n"
    );
}

const LFS: &str = "git lfs install --local; git lfs track '*.bin'; echo old > old.bin
    git add .gitattributes old.bin; git commit -qm lfs";

#[test]
#[ignore = "needs git and git-lfs; tests/all runs it"]
fn lfs_content_is_checked_out_and_published() {
    let project = repository(LFS);
    let script = format!(
        "cp old.bin seen; echo new > new.bin; {COMMIT_ALL}; echo loose > loose.bin
        test -z \"$(find .git/lfs -type f -links +1)\""
    );
    run_script(&project, &script).exits(0);
    let merged =
        format!("rm -rf {CHECKOUT}; git merge -q jobledger/fix/uncommitted; cat seen new.bin loose.bin");
    assert_eq!(sh(&project, &merged), "old\nnew\nloose\n");

    let lacking = repository(&format!("{LFS}; rm -r .git/lfs/objects old.bin"));
    run_script(&lacking, "true").exits(2);
    lacking.fails("replay fix", 2, "unknown-run");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn another_users_repository_is_trusted_just_as_git_trusts_it() {
    let mut project = repository("");
    // Git's own switch for its tests spares this one the need to be root. A wrapper sets it for the user's
    // repository alone.
    let git = sh(&project, "command -v git");
    let top = project.path().canonicalize().unwrap();
    let is_users = format!("[ \"$(pwd -P)\" = '{}' ] && [ \"$1\" != fetch ]", top.display());
    project.write(
        ".home/git",
        format!(
            "#!/bin/sh\n{is_users} && export GIT_TEST_ASSUME_DIFFERENT_OWNER=1\nexec {} \"$@\"",
            git.trim()
        ),
    );
    sh(&project, "chmod +x .home/git");
    project.env.push(("PATH", format!("{}/.home:{}", top.display(), std::env::var("PATH").unwrap())));
    run_script(&project, "true").exits(2);

    sh(&project, "git config --global safe.directory \"$(pwd -P)\"");
    run_script(&project, &format!("echo two > a; {COMMIT_ALL}")).exits(0);
    assert_eq!(sh(&project, PUBLISHED), "M\ta\n");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_run_goes_on_after_its_project_has_moved() {
    let project = fixing("");
    project.run("run fix.yaml --id fix").exits(5);
    project.ok("approve fix.commit.1 --revision 2 --reason fine");
    let moved = Project::new();
    sh(
        &moved,
        &format!(
            "rm -r .jobledger; find '{}' -mindepth 1 -maxdepth 1 -exec mv {{}} . ';'",
            project.path().display()
        ),
    );
    moved.ok("resume fix");
    assert_eq!(sh(&moved, "git show jobledger/fix:a"), "two\n");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn the_borrowed_paths_are_the_users_objects_and_no_other_part_of_the_repository() {
    let (desk, worktree) = in_worktree("app", "fix");
    let top = desk.dir.path().canonicalize().unwrap();
    let mut borrowed = worktree.borrowed_paths().unwrap();
    borrowed.retain(|path| path.starts_with(&top));
    assert_eq!(borrowed, [top.join(".git/objects")]);
}
