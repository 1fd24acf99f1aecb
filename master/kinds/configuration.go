package kinds

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"skiff/internal/dnsconfig"
	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/podspec"
)

const whileImmutable = "field is immutable when `immutable` is set"

// ConfigMaps hold settings for pods.
var ConfigMaps = declare(Declaration[*corev1.ConfigMap]{
	Traits:   Traits{Resource: corev1.SchemeGroupVersion.WithResource("configmaps"), Namespaced: true, ShortNames: []string{"cm"}},
	Validate: rules(validateConfigMap),
	ValidateUpdate: stillValid(validateConfigMap, func(root check.At, m, old *corev1.ConfigMap) {
		if ptr.Deref(old.Immutable, false) {
			root.Field("immutable").ForbidIf(!ptr.Deref(m.Immutable, false), whileImmutable)
			root.Field("data").ForbidIf(!maps.Equal(m.Data, old.Data), whileImmutable)
			root.Field("binaryData").ForbidIf(!maps.EqualFunc(m.BinaryData, old.BinaryData, bytes.Equal), whileImmutable)
		}
	}),
	Warnings: func(m, _ *corev1.ConfigMap) (warnings []string) {
		_, problems := dnsconfig.Read(m)
		for _, problem := range problems {
			warnings = append(warnings, problem.String())
		}
		return warnings
	},
	Columns: table(column("Data", "The number of keys.", func(m *corev1.ConfigMap) int64 { return int64(len(m.Data) + len(m.BinaryData)) }).as("string")),
})

// Secrets hold confidential settings for pods.
var Secrets = declare(Declaration[*corev1.Secret]{
	Traits: Traits{Resource: corev1.SchemeGroupVersion.WithResource("secrets"), Namespaced: true, Encrypted: true},
	Default: func(s *corev1.Secret) {
		fill.Zero(&s.Type, corev1.SecretTypeOpaque)
		if s.StringData == nil {
			return
		}
		data := make(map[string][]byte, len(s.Data)+len(s.StringData))
		maps.Copy(data, s.Data)
		for key, value := range s.StringData {
			data[key] = []byte(value)
		}
		s.Data, s.StringData = data, nil
	},
	Validate: rules(validateSecret),
	ValidateUpdate: stillValid(validateSecret, func(root check.At, s, old *corev1.Secret) {
		root.Field("type").Immutable(s.Type, old.Type)
		if ptr.Deref(old.Immutable, false) {
			root.Field("immutable").ForbidIf(!ptr.Deref(s.Immutable, false), whileImmutable)
			root.Field("data").ForbidIf(!maps.EqualFunc(s.Data, old.Data, bytes.Equal), whileImmutable)
		}
	}),
	Warnings: func(s, _ *corev1.Secret) []string {
		if s.Type == corev1.SecretTypeTLS {
			if _, err := tls.X509KeyPair(s.Data[corev1.TLSCertKey], s.Data[corev1.TLSPrivateKeyKey]); err != nil {
				return []string{err.Error()}
			}
		}
		return nil
	},
	Columns: table(
		column("Type", "What the Secret is for.", secretType),
		column("Data", "The number of keys.", func(s *corev1.Secret) int64 { return int64(len(s.Data)) }).as("string"),
	),
	Fields: map[string]func(*corev1.Secret) string{"type": secretType},
})

// ServiceAccounts are the identities of pods.
var ServiceAccounts = declare(Declaration[*corev1.ServiceAccount]{
	Traits: Traits{Resource: corev1.SchemeGroupVersion.WithResource("serviceaccounts"), Namespaced: true, ShortNames: []string{"sa"}, ReturnDeleted: true},
	Default: func(account *corev1.ServiceAccount) {
		for i, secret := range account.Secrets {
			fill.Set(&account.Secrets[i], corev1.ObjectReference{Name: secret.Name})
		}
	},
	Warnings: func(account, old *corev1.ServiceAccount) []string {
		const key = "kubernetes.io/enforce-mountable-secrets"
		var advice podspec.Advice
		if _, found := account.Annotations[key]; found && (old == nil || old.Annotations[key] == "") {
			advice.Add(field.NewPath("metadata", "annotations").Key(key), "deprecated; use separate namespaces to isolate access to mounted secrets")
		}
		return advice
	},
	Columns: table(column("Secrets", "The number of Secrets that it lists.", func(account *corev1.ServiceAccount) int64 {
		return int64(len(account.Secrets))
	}).as("string")),
})

func secretType(s *corev1.Secret) string { return string(s.Type) }

// validateData checks the keys of a map, and returns the size of its values.
func validateData[V string | []byte](at check.At, data map[string]V) (size int) {
	for key, value := range data {
		at.Key(key).DataKey(key)
		size += len(value)
	}
	return size
}

func validateConfigMap(root check.At, m *corev1.ConfigMap) {
	size := validateData(root.Field("data"), m.Data) + validateData(root.Field("binaryData"), m.BinaryData)
	root.Field("").MaxLength(size, corev1.MaxSecretSize)
	for key := range m.BinaryData {
		if _, found := m.Data[key]; found {
			root.Field("data").Key(key).Invalid(key, "duplicate of key present in binaryData")
		}
	}
	if m.Name == dnsconfig.Strict {
		_, problems := dnsconfig.Read(m)
		for _, problem := range problems {
			root.Field("data").Key(problem.Key).Invalid(field.OmitValueType{}, problem.Text)
		}
	}
}

func validateSecret(root check.At, s *corev1.Secret) {
	at := root.Field("data")
	at.MaxLength(validateData(at, s.Data), corev1.MaxSecretSize)
	lacks := func(key string) bool {
		_, found := s.Data[key]
		return !found
	}
	requireJSON := func(key string) {
		if !at.Key(key).RequireIf(lacks(key), "") && json.Unmarshal(s.Data[key], new(map[string]json.RawMessage)) != nil {
			at.Key(key).Invalid("<secret contents redacted>", "must be a JSON object")
		}
	}
	switch s.Type {
	case corev1.SecretTypeServiceAccountToken:
		root.Field("metadata", "annotations").Key(corev1.ServiceAccountNameKey).NotEmpty(s.Annotations[corev1.ServiceAccountNameKey])
	case corev1.SecretTypeDockercfg:
		requireJSON(corev1.DockerConfigKey)
	case corev1.SecretTypeDockerConfigJson:
		requireJSON(corev1.DockerConfigJsonKey)
	case corev1.SecretTypeBasicAuth:
		if lacks(corev1.BasicAuthUsernameKey) && lacks(corev1.BasicAuthPasswordKey) {
			at.Key(corev1.BasicAuthUsernameKey).Required("")
			at.Key(corev1.BasicAuthPasswordKey).Required("")
		}
	case corev1.SecretTypeSSHAuth:
		at.Key(corev1.SSHAuthPrivateKey).RequireIf(len(s.Data[corev1.SSHAuthPrivateKey]) == 0, "")
	case corev1.SecretTypeTLS:
		at.Key(corev1.TLSCertKey).RequireIf(lacks(corev1.TLSCertKey), "")
		at.Key(corev1.TLSPrivateKeyKey).RequireIf(lacks(corev1.TLSPrivateKeyKey), "")
	}
}
