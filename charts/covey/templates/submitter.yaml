{{- range list "v1" "v1beta1" }}
{{- $version := print "admissionregistration.k8s.io/" . }}
{{- $isNewest := or (eq . "v1") (not ($.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy")) }}
{{- if and $isNewest ($.Capabilities.APIVersions.Has (print $version "/MutatingAdmissionPolicy")) }}
{{ $.Files.Get "submitter.yaml" | replace "admissionregistration.k8s.io/v1beta1" $version }}
{{- end }}
{{- end }}
