//go:build linux

package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/programs"
)

const (
	servingCert       = workDir + "/serving.crt"
	servingKey        = workDir + "/serving.key"
	accountKey        = workDir + "/accounts.key"
	tokenFile         = workDir + "/tokens.csv"
	kubeletKubeconfig = workDir + "/kubelet.kubeconfig"
)

func (l *Lab) startControlPlane(ctx context.Context) error {
	if err := l.writeCredentials(); err != nil {
		return err
	}
	if err := errors.Join(l.connect(), l.writeFiles(l.credentials[0])); err != nil {
		return err
	}
	gates := "--feature-gates=" + l.options.FeatureGates
	// Kubernetes 1.34's taint controller does not start without its alpha API.
	needsAlphaAPI := programs.Release() == "1.34" && strings.Contains(gates, "DRADeviceTaints=true")
	alpha := fmt.Sprint("--runtime-config=resource.k8s.io/v1alpha3=", needsAlphaAPI)
	controllers := "--controllers=*,-persistentvolume-binder-controller,-persistentvolume-attach-detach-controller"
	admission := "--disable-admission-plugins="
	if l.options.Fleet {
		controllers += ",-node-lifecycle-controller,-ttl-controller"
		admission += "TaintNodesByCondition"
	}
	if l.options.KeepOrphanedPods {
		controllers += ",-pod-garbage-collector-controller"
	}
	if err := errors.Join(
		l.spawn("etcd", "--data-dir=/var/lib/etcd", "--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379",
			"--listen-peer-urls=http://127.0.0.1:2380", "--initial-advertise-peer-urls=http://127.0.0.1:2380",
			"--initial-cluster=default=http://127.0.0.1:2380"),
		l.spawn("kube-apiserver", gates, alpha, admission, "--etcd-servers=http://127.0.0.1:2379", "--secure-port="+apiPort,
			"--advertise-address="+nodeIP(0),
			"--service-cluster-ip-range=10.96.0.0/24", "--tls-cert-file="+servingCert, "--tls-private-key-file="+servingKey,
			"--token-auth-file="+tokenFile, "--authorization-mode=Node,RBAC", "--allow-privileged",
			// There is no kube-proxy, so the API server must call a webhook at the address of its pod.
			"--enable-aggregator-routing",
			"--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
			"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file="+accountKey,
			"--service-account-signing-key-file="+accountKey, "--kubelet-preferred-address-types=InternalIP"),
	); err != nil {
		return err
	}
	ready := func() error { return l.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() }
	if err := l.Until(ctx, ready); err != nil {
		return fmt.Errorf("wait for the API server: %w", err)
	}
	common := []string{gates, "--kubeconfig=" + kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200",
		"--kube-api-burst=400"}
	return errors.Join(
		l.spawn("kube-scheduler", common...),
		l.spawn("kube-controller-manager", append(common, "--root-ca-file="+servingCert, "--service-account-private-key-file="+accountKey,
			"--node-monitor-grace-period=5m", controllers)...),
	)
}

func (l *Lab) writeCredentials() error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", []net.IP{net.ParseIP(serviceIP), net.ParseIP(nodeIP(0))}, nil)
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	adminToken := rand.Text()
	tokens := []string{adminToken + ",admin,admin,system:masters\n"}
	inside := net.JoinHostPort(nodeIP(0), apiPort)
	admin, adminErr := newKubeconfig(inside, certificate, adminToken)
	l.Kubeconfig, err = newKubeconfig(l.apiAddress, certificate, adminToken)
	for node := range l.nodeCount() {
		token := rand.Text()
		tokens = append(tokens, fmt.Sprintf("%s,system:node:%s,%[2]s,system:nodes\n", token, NameOfNode(node)))
		kubelet, kubeletErr := newKubeconfig(inside, certificate, token)
		err = errors.Join(err, kubeletErr)
		l.credentials = append(l.credentials, map[string]string{kubeconfig: string(admin), kubeletKubeconfig: string(kubelet)})
	}
	return errors.Join(adminErr, err, l.writeFiles(map[string]string{
		servingCert: string(certificate), servingKey: string(key), accountKey: string(signingKey), tokenFile: strings.Join(tokens, ""),
	}))
}

func newKubeconfig(address string, certificate []byte, token string) ([]byte, error) {
	const name = "lab"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + address, CertificateAuthorityData: certificate}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

func (l *Lab) connect() error {
	config, err := clientcmd.RESTConfigFromKubeConfig(l.Kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	l.Clientset, err = kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	l.Client, err = client.New(config, client.Options{Scheme: scheme})
	return err
}
