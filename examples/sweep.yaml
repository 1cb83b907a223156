# Two programs over each of three texts, and a collector over all six results.
apiVersion: covey.grid/v1
kind: GridJob
metadata: {name: sweep}
spec:
  files:
    - {name: texts/a.txt, inline: "one\n"}
    - {name: texts/b.txt, inline: "one two\n"}
    - {name: texts/c.txt, inline: "one two three\n"}
  steps:
    - name: hash
      command: ["{program}", "{}"]
      eachFile: ["texts/*.txt"]
      params: [{name: program, values: [md5sum, sha1sum]}]
      stdout: hashes
    - name: collect
      command: [cut, -c1-8]
      stdin: hashes
