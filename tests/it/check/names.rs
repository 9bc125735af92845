//! Names in any script.

use super::assert_problems;
use crate::support::Project;

#[test]
fn names_may_be_in_any_script_and_the_checker_follows_them() {
    let text = r#"inputs: {話題: string}
outputs: {要約: '${{ steps["収集"].files["記事"] }}'}
steps:
  収集: {prompt: '{{ 話題 }} について書く', with: {話題: '${{ inputs["話題"] }}'}, files: {記事: a.md}}
  сбор_2: {needs: 収集, run: a}
  คำถาม: {run: a}
  संग्रह: {run: a}
  größe: {run: a}"#;
    assert_problems(text, &[]);
    assert_problems(
        &text.replace(r#"["記事"]"#, r#"["記録"]"#),
        &[r#"error 2…`steps["収集"].files` has no `記録`"#],
    );
    assert_problems(&text.replace(r#"["収集"]"#, ".収集"), &[r#"error 2…write `["収集"]` for `.収集`"#]);
    assert_problems(&text.replace("{{ 話題 }}", "{{ 題名 }}"), &["error 4 «題名» the prompt uses `題名`"]);
}

#[test]
fn names_that_could_pass_for_others_are_refused() {
    assert_problems(
        "steps:
  cafe\u{301}: {run: a}
  a\u{200b}b: {run: a}
  ヤマダ: {run: a}
  ﾔﾏﾀﾞ: {run: a}
  Сбор: {run: a}
  収集・整理。: {run: a}
  １番: {run: a}
  がく: {run: a}
  z: {run: a, needs: か\u{3099}く}",
        &[
            "error 2…write `café`",
            "error 3…write `ab`",
            "error 5 «ﾔﾏﾀﾞ»…`ヤマダ` differ only in how Unicode writes them",
            "error 6…as in `сбор`",
            "error 7…cannot be the name of a step",
            "error 8…start with a letter",
            "error 10…copy `がく`",
        ],
    );
    let named = |letters: usize| format!("steps: {{{}: {{run: a}}}}", "あ".repeat(letters));
    assert_problems(&named(33), &[]);
    assert_problems(&named(34), &["error 1…at most 100 bytes"]);
}

#[test]
fn such_names_work_in_a_run_and_keep_its_job_ids() {
    let project = Project::new();
    project.write("資料.txt", "晴れ");
    project.write(
        "jobledger.yaml",
        "models: {echo: {provider: command, run: [cat]}}\nlineups: {default: {models: [echo]}}",
    );
    project.write(
        "w.yaml",
        r#"inputs: {資料: file}
outputs: {記事: '${{ steps["清書"].files["記事"] }}'}
steps:
  収集: {prompt: '天気は{{ 話題 }}', with: {話題: '${{ inputs["資料"] }}'}}
  清書:
    needs: 収集
    env: {TEXT: '${{ steps["収集"].output.text }}'}
    run: echo "$TEXT" > 記事.md
    files: {記事: 記事.md}"#,
    );
    project.ok("run w.yaml --id 朝 -i 資料=資料.txt");
    assert!(project.read("runs/朝/記事.md").contains("天気は晴れ"));
    assert_eq!(project.json("replay 朝")["agrees"], true);
    for reserved in ["朝.収集.2", "朝.収集.3.下書き.1"] {
        project.fails(&format!("run w.yaml --id {reserved} -i 資料=資料.txt"), 2, "bad-id");
    }
}
